"""Text on its way into a column or onto a screen."""

import difflib
from collections.abc import Iterable
from datetime import UTC, datetime

from django.conf import settings
from django.utils import timezone

from durableflows.exceptions import InvalidValue


def escaped(text: str) -> str:
    """With NUL and lone surrogates spelt out: neither a text column nor jsonb takes them."""
    return text.encode("utf-8", "backslashreplace").decode().replace("\0", "\\x00")


def storable(text: str, limit: int = 2000) -> str:
    """Any text, shortened and escaped."""
    return escaped(text if len(text) <= limit else text[: limit - 1] + "…")


def printable(value: object) -> str:
    """On one line, with escapes, newlines and direction marks spelt out."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def is_storable(text: str, limit: int = 255) -> bool:
    return 0 < len(text) <= limit and (text.isprintable() or storable(text) == text)


def checked_name(value: object, option: str, limit: int = 255) -> str:
    if not isinstance(value, str) or not is_storable(value, limit):
        raise InvalidValue(
            f"{option} must be text of 1 to {limit} characters, with no NUL or lone surrogate; "
            f"got {storable(repr(value), 80)}.",
            option,
        )
    return str.__str__(value)


def suggestion(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name for a typo, or lists the choices."""
    names = {name.lower(): name for name in sorted(known)}
    if nearest := difflib.get_close_matches(str(word).lower()[:200], names, n=1):
        return f"Did you mean {names[nearest[0]]!r}?"
    return f"Known: {', '.join(list(names.values())[:20]) or 'none'}."


def utc(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def as_django_time(moment: datetime) -> datetime:
    """As timezone.now() would give it."""
    return moment if settings.USE_TZ else timezone.make_naive(moment, timezone.get_default_timezone())


def clock_time(timestamp: float) -> str:
    return f"{utc(timestamp):%Y-%m-%d %H:%M:%S} UTC"
