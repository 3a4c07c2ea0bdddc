"""The DURABLEFLOWS setting, validated once and with its defaults."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from durableflows.durations import seconds
from durableflows.exceptions import InvalidValue

RATE = re.compile(r"(\d+(?:\.\d+)?)\s*/\s*(s|sec|second|m|min|minute|h|hour|d|day)s?", re.IGNORECASE)
SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def suggestion(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name for a typo, or lists the choices."""
    names = {name.lower(): name for name in sorted(known)}
    if nearest := difflib.get_close_matches(str(word).lower()[:200], names, n=1):
        return f"Did you mean {names[nearest[0]]!r}?"
    return f"Known: {', '.join(list(names.values())[:20]) or 'none'}."


def _duration(value: object, path: str) -> float:
    return seconds(value, path, positive=True)


def _count(value: object, path: str) -> int:
    if type(value) is not int or value < 1:
        raise InvalidValue(f"{path} must be a whole number of 1 or more; got {value!r}.")
    return value


def _rate(value: object, path: str) -> float:
    match = RATE.fullmatch(str(value).strip())
    if not match or not float(match[1]):
        raise InvalidValue(f"{path} must look like '100/s', '20/m', '500/h' or '1000/d'; got {value!r}.")
    return float(match[1]) / SECONDS_PER_UNIT[match[2][0].lower()]


def _dotted_paths(value: object, path: str) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
        raise InvalidValue(f"{path} must be a list of dotted paths; got {value!r}.")
    return tuple(value)


def _mapping(value: object, path: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InvalidValue(f"{path} must be a dict; got a {type(value).__name__}.")
    return value


def _section(kind: Any, value: object, path: str) -> Any:
    readers = {option.name: option.metadata["read"] for option in fields(kind)}
    given = {}
    for key, item in _mapping(value, path).items():
        if key not in readers:
            raise InvalidValue(f"{path} has no key {key!r}. {suggestion(key, readers)}")
        if item is not None:
            given[key] = readers[key](item, f"{path}[{key!r}]")
    return kind(**given)


def _option(read: Callable[[object, str], Any], default: Callable[[], Any] = lambda: None) -> Any:
    return field(default_factory=default, metadata={"read": read})


@dataclass(frozen=True)
class QueueLimits:
    concurrency: int | None = _option(_count)
    concurrency_per_key: int | None = _option(_count)
    rate: float | None = _option(_rate)  # per second


def _queues(value: object, path: str) -> dict[str, QueueLimits]:
    return {
        name: _section(QueueLimits, limits, f"{path}[{name!r}]")
        for name, limits in _mapping(value, path).items()
    }


@dataclass(frozen=True)
class Config:
    LEASE: float = _option(_duration, lambda: 15.0)
    POLL_INTERVAL: float = _option(_duration, lambda: 0.5)
    QUEUES: Mapping[str, QueueLimits] = _option(_queues, dict)
    RETENTION: float | None = _option(_duration)
    MIDDLEWARE: tuple[str, ...] = _option(_dotted_paths, tuple)
    MAX_VALUE_BYTES: int = _option(_count, lambda: 2 * 1024 * 1024)
    MAX_VALUE_DEPTH: int = _option(_count, lambda: 100)
    MAX_HISTORY_ENTRIES: int = _option(_count, lambda: 50_000)


@cache
def config() -> Config:
    try:
        loaded: Config = _section(Config, getattr(settings, "DURABLEFLOWS", {}), "DURABLEFLOWS")
    except InvalidValue as error:
        raise ImproperlyConfigured(str(error)) from None
    return loaded


@receiver(setting_changed)
def _forget_config(setting: str, **_: object) -> None:
    if setting == "DURABLEFLOWS":
        config.cache_clear()
