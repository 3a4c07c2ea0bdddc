"""The DURABLEFLOWS setting, validated once and with its defaults."""

# ruff: noqa: RUF009 - _option() returns a field()

import base64
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from durableflows.durations import seconds
from durableflows.exceptions import InvalidValue
from durableflows.retry import Retry
from durableflows.text import checked_name, suggestion

RATE = re.compile(r"(\d+(?:\.\d+)?)\s*/\s*(s|sec|second|m|min|minute|h|hour|d|day)s?", re.IGNORECASE)
SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}
PATIENT_RETRY = Retry(attempts=34, initial=5, max_delay=3600)  # about a day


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


def _option(
    read: Callable[[object, str], Any], default: Callable[[], Any] = lambda: None, *, secret: bool = False
) -> Any:
    return field(default_factory=default, repr=not secret, metadata={"read": read})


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


def _one_or_more(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) and value else [value]


def topic_patterns(value: object, path: str) -> tuple[str, ...]:
    patterns = tuple(checked_name(pattern, path).strip() for pattern in _one_or_more(value))
    if not all(patterns) or any(sign in pattern for pattern in patterns for sign in "?[,"):
        raise InvalidValue(
            f"{path} takes one topic to a string, and * is the only wildcard; got {value!r}.", path
        )
    return patterns


def _address(value: object, path: str) -> str:
    """The error does not repeat the value, since an address can hold a token."""
    address = str(value).strip()
    try:
        parts = urlsplit(address)
        valid = (
            parts.scheme in ("http", "https")
            and parts.hostname
            and parts.port != 0
            and "@" not in parts.netloc
        )
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", address):
        raise InvalidValue(
            f"{path} must be an http:// or https:// address in ASCII, with no spaces. Put a login in 'headers'."
        )
    return address


def _signing_keys(value: object, path: str) -> tuple[bytes, ...]:
    texts = [
        text.strip().removeprefix("whsec_") if isinstance(text, str) else "" for text in _one_or_more(value)
    ]
    try:
        keys = tuple(base64.b64decode(text + "=" * (-len(text) % 4), validate=True) for text in texts)
    except ValueError:
        keys = (b"",)
    if min(map(len, keys)) < 24:
        raise InvalidValue(
            f"{path} must be 'whsec_' and 24 or more random bytes in base64, or a list of those. "
            "Make one with: echo whsec_$(openssl rand -base64 32)"
        )
    return keys


def _headers(value: object, path: str) -> dict[str, str]:
    headers = {str(name): str(text).strip() for name, text in _mapping(value, path).items()}
    for name, text in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name) or not re.fullmatch(r"[ -~]*", text):
            raise InvalidValue(f"{path}[{name!r}] must be a header's name and one line of ASCII.")
    return headers


def _retry(value: object, path: str) -> Retry:
    given = _mapping(value, path)
    try:
        return replace(PATIENT_RETRY, **given)
    except (InvalidValue, TypeError) as error:
        raise InvalidValue(f"{path} takes the arguments of Retry: {error}") from None


def _queue(value: object, path: str) -> str:
    return checked_name(value, path, 100)


@dataclass(frozen=True)
class Webhook:
    url: str = _option(_address, secret=True)
    secret: tuple[bytes, ...] = _option(_signing_keys, secret=True)
    topics: tuple[str, ...] = _option(topic_patterns)
    headers: Mapping[str, str] = _option(_headers, dict, secret=True)
    timeout: float = _option(_duration, lambda: 15.0)
    retry: Retry = _option(_retry, lambda: PATIENT_RETRY)
    queue: str | None = _option(_queue)


def _webhooks(value: object, path: str) -> dict[str, Webhook]:
    webhooks = {}
    for name, given in _mapping(value, path).items():
        webhook = webhooks[checked_name(name, path, 200)] = _section(Webhook, given, f"{path}[{name!r}]")
        if not (webhook.url and webhook.secret and webhook.topics):
            raise InvalidValue(f"{path}[{name!r}] needs 'url', 'secret' and 'topics'.")
    return webhooks


@dataclass(frozen=True)
class Email:
    backend: str = _option(checked_name, lambda: "django.core.mail.backends.smtp.EmailBackend")
    mailer: str | None = _option(checked_name)  # in place of `backend`, for a project that sets MAILERS
    timeout: float = _option(_duration, lambda: 30.0)
    retry: Retry = _option(_retry, lambda: PATIENT_RETRY)
    queue: str | None = _option(_queue)


@dataclass(frozen=True)
class Config:
    LEASE: float = _option(_duration, lambda: 15.0)
    POLL_INTERVAL: float = _option(_duration, lambda: 0.5)
    QUEUES: Mapping[str, QueueLimits] = _option(_queues, dict)
    RETENTION: float | None = _option(_duration)
    MIDDLEWARE: tuple[str, ...] = _option(_dotted_paths, tuple)
    WEBHOOKS: Mapping[str, Webhook] = _option(_webhooks, dict)
    EMAIL: Email = _option(partial(_section, Email), Email)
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
