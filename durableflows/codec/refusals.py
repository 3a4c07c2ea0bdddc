"""Why a value cannot be stored, and where in it the trouble is."""

import reprlib
from typing import Any

from django.db.models import Manager, QuerySet
from django.utils.functional import Promise

from durableflows.conf import config
from durableflows.exceptions import InvalidValue, UnsupportedValue, ValueTooLarge

PATH_STEPS_SHOWN = 12


class Refusal(Exception):
    """Gathers its path while it unwinds, so that a value that is fine pays for none."""

    def __init__(self, kind: type[InvalidValue], reason: str, *, whole: bool = False) -> None:
        self.kind = kind
        self.reason = reason
        self.whole = whole
        self.trail: list[tuple[Any, str]] = []

    def passed(self, container: Any, step: str, key: Any) -> None:
        if type(key) is str:
            key = key[:60]
        elif type(key) is not int or key.bit_length() > 64:
            step, key = "[{}]", "..." if isinstance(key, int) else reprlib.repr(key)
        self.trail.append((container, step.format(key)))

    def error(self, name: str) -> InvalidValue:
        kind, reason, whole = self.kind, self.reason, self.whole
        steps: list[str] = []
        seen = set()
        for container, step in reversed(self.trail):
            if id(container) in seen:
                kind, reason, whole = UnsupportedValue, "contains itself, so it cannot be stored", False
                break
            seen.add(id(container))
            steps.append(step)
        path = name + ("" if whole else "".join(steps[:PATH_STEPS_SHOWN]))
        more = "..." if len(steps) > PATH_STEPS_SHOWN and not whole else ""
        return kind(f"{path or 'The call'}{more} {reason}.", field=path)


def too_large() -> Refusal:
    return Refusal(
        ValueTooLarge,
        f"is larger than {config().MAX_VALUE_BYTES:,} bytes. Keep the data in a model or a file and pass a "
        "reference to it, or raise DURABLEFLOWS['MAX_VALUE_BYTES']",
        whole=True,
    )


def too_deep() -> Refusal:
    return Refusal(
        ValueTooLarge,
        f"is nested more than {config().MAX_VALUE_DEPTH} levels deep. Flatten it, or raise "
        "DURABLEFLOWS['MAX_VALUE_DEPTH']",
    )


def unsupported(value: object) -> Refusal:
    kind = type(value)
    base = next((b for b in (str, int, float, bytes, dict, list, tuple, set) if issubclass(kind, b)), None)
    what = f"has the type {kind.__module__}.{kind.__qualname__}".replace(" builtins.", " ")
    if issubclass(kind, Promise):
        what, advice = "is a lazy string, whose text depends on the active language", "Pass str(value)"
    elif issubclass(kind, QuerySet | Manager):
        advice = "Pass a list of its rows or of their primary keys"
    elif base:
        advice = f"Pass a plain {base.__name__}, or use register_type()"
    elif hasattr(kind, "__iter__"):
        advice = "Pass list(value), or use register_type()"
    else:
        advice = "Pass plain data or a dataclass, or use register_type()"
    return Refusal(UnsupportedValue, f"{what}, and cannot be stored. {advice}")
