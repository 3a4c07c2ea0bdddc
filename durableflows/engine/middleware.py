"""Context that follows a run from its start into each of its steps."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from django.utils.module_loading import import_string

from durableflows import codec
from durableflows.conf import config

if TYPE_CHECKING:
    from durableflows.engine.attempt import StepInfo


@lru_cache(maxsize=4)
def _instances(paths: tuple[str, ...]) -> dict[str, Any]:
    return {path: import_string(path)() for path in paths}


def installed() -> dict[str, Any]:
    return _instances(config().MIDDLEWARE)


def capture() -> str | None:
    captured = {path: each.capture() for path, each in installed().items() if hasattr(each, "capture")}
    kept = {path: context for path, context in captured.items() if context}
    return codec.encode(kept, "context") if kept else None


@contextmanager
def around(context: str | None, info: "StepInfo") -> Iterator[None]:
    captured = codec.decode(context) if context else {}
    with ExitStack() as stack:
        for path, each in installed().items():
            if hasattr(each, "around"):
                manager: AbstractContextManager[Any] = each.around(captured.get(path, {}), info)
                stack.enter_context(manager)
        yield
