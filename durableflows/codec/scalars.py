"""Single JSON values as Python's types. Each reader raises ValueError, with a hint or without one."""

import re
from base64 import b64decode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from math import isfinite
from typing import Any
from uuid import UUID

from django.conf import settings
from django.utils import dateparse, timezone
from django.utils.safestring import SafeString

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
DATE_SPELLINGS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<day>\d\d?)[-/.](?P<either>\d\d?)[-/.](?P<year>\d{4})",
        r"(?:[a-z]{3,9},? )?(?P<day>\d\d?)(?:st|nd|rd|th)?[ -](?P<month>[a-z]{3,9})[.,]?[ -](?P<year>\d{4})",
        r"(?:[a-z]{3,9},? )?(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
    )
]
CLOCK = re.compile(r"(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?)? ?([ap]m)? ?(z|utc|gmt|[+-]\d\d(?::?\d\d){0,2})?")
UNITS = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600}
UNITS |= {"hour": 3600, "d": 86400, "day": 86400, "w": 604800, "week": 604800}
AMOUNT = re.compile(rf"(\d+(?:\.\d+)?) ?({'|'.join(UNITS)})s?(?![a-z]),? ?")
MAX_EXPONENT = 1000
MAX_SPELLING = 100


class Hint(ValueError):
    """Says more than that the value is not of the type."""


def _text(plain: Any) -> str:
    if not isinstance(plain, str):
        raise ValueError
    return plain


def _words(plain: Any) -> str:
    text = " ".join(_text(plain).split())
    if len(text) > MAX_SPELLING:
        raise ValueError
    return text


def _boolean(plain: Any) -> bool:
    if isinstance(plain, bool):
        return plain
    return bool(("false", "true").index(_words(plain).lower()))


def _decimal(plain: Any) -> Decimal:
    if isinstance(plain, bool) or not isinstance(plain, str | int | float | Decimal):
        raise ValueError
    if isinstance(plain, str) and "," in plain:
        raise Hint("write it with a decimal point and no thousands separator")
    number = Decimal(str(plain))
    if not number.is_finite() or abs(number.adjusted()) > MAX_EXPONENT:
        raise Hint("it is not a finite number of a usable size")
    return number


def _integer(plain: Any) -> int:
    if type(plain) is int:
        return plain
    if isinstance(plain, str) and plain.startswith(("0x", "-0x")):
        return int(plain, 16)
    number = _decimal(plain)
    if number != number.to_integral_value():
        raise ValueError
    return int(number)


def _float(plain: Any) -> float:
    if plain in ("NaN", "Infinity", "-Infinity"):
        return float(plain)
    number = float(_decimal(plain))
    if not isfinite(number):
        raise Hint("it is too large for a float")
    return number


def _split_date(text: str) -> tuple[date, str]:
    """The date that starts `text`, and the rest."""
    match = next(filter(None, (spelling.match(text) for spelling in DATE_SPELLINGS)), None)
    if match is None:
        raise ValueError
    parts = match.groupdict()
    day, month = int(parts["day"]), parts.get("month") or parts["either"]
    if month.isdigit():
        number = int(month)
    else:
        [number] = [index for index, name in enumerate(MONTHS, 1) if name.startswith(month.lower())]
    if "either" in parts:
        if day != number and max(day, number) <= 12:
            raise Hint("it is ambiguous, as either the day or the month could come first. Write YYYY-MM-DD")
        day, number = max(day, number), min(day, number)
    try:
        return date(int(parts["year"]), number, day), text[match.end() :]
    except ValueError as error:
        raise Hint(str(error)) from None


def _date(plain: Any) -> date:
    text = _words(plain)
    try:
        return date.fromisoformat(text)
    except ValueError:
        day, rest = _split_date(text)
    if rest:
        raise Hint("give the date alone, with no time")
    return day


def _time(plain: Any) -> time:
    match = CLOCK.fullmatch(_words(plain).lower())
    if not match or not (match[2] or match[3]):
        raise ValueError
    hour, rest, half, zone = int(match[1]), match[2] or ":00", match[3], match[4] or ""
    if half:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + (12 if half == "pm" else 0)
    return time.fromisoformat(f"{hour:02}{rest}{'Z' if zone.isalpha() else zone}")


def _datetime(plain: Any) -> datetime:
    text = _words(plain)
    try:
        value = datetime.fromisoformat(text)
    except ValueError:
        day, rest = _split_date(text)
        if rest[:1] not in ("", " ", ",", "T", "t"):
            raise
        value = datetime.combine(day, _time(rest.lstrip(" ,Tt").removeprefix("at ")) if rest else time())
    # The default zone, not the active one: a replay must get the same answer.
    if settings.USE_TZ and value.tzinfo is None:
        return value.replace(tzinfo=timezone.get_default_timezone())
    return value


def _timedelta(plain: Any) -> timedelta:
    if not isinstance(plain, str):
        return timedelta(seconds=_float(plain))
    text = _words(plain)
    if text and not AMOUNT.sub("", text.lower()):
        amounts = AMOUNT.findall(text.lower())
        return timedelta(seconds=sum(float(count) * UNITS[unit] for count, unit in amounts))
    if re.fullmatch(r"(.* )?[-+]?\d+:\d\d", text):
        raise Hint("it is ambiguous, as it could be hours or minutes. Write HH:MM:SS")
    if re.fullmatch(r"-?\d+([ ,][\d.]+)+", text):  # Django reads "1,000" as a second, and "1 000" as a day
        raise Hint("write it with a decimal point and no thousands separator")
    duration = dateparse.parse_duration(text) if text else None
    if duration is None:
        raise ValueError
    return duration


def _bytes(plain: Any) -> bytes:
    return b64decode("".join(_text(plain).split()), validate=True)


# For each type: how an error describes it, and its reader.
SCALARS: dict[Any, tuple[str, Callable[[Any], Any]]] = {
    str: ("text, in quotes", _text),
    SafeString: ("text, in quotes", _text),  # text from outside is never marked safe
    bool: ("true or false", _boolean),
    int: ("a whole number", _integer),
    float: ("a number", _float),
    Decimal: ("a decimal number", _decimal),
    UUID: ("a UUID", lambda plain: UUID(_words(plain))),
    date: ("a date such as 2030-01-31", _date),
    time: ("a time such as 14:30", _time),
    datetime: ("a date and time such as 2030-01-31T14:30:00Z", _datetime),
    timedelta: ("a duration, in seconds or such as '2h 30m'", _timedelta),
    bytes: ("base64 text", _bytes),
    bytearray: ("base64 text", lambda plain: bytearray(_bytes(plain))),
}
