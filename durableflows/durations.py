"""Durations, which users give as seconds or as a timedelta."""

from datetime import timedelta

from durableflows.exceptions import InvalidValue

Duration = float | timedelta

# Keeps every due time inside the range of both datetime and timestamptz.
LONGEST = timedelta(days=365_000).total_seconds()


def seconds(duration: object, option: str, *, positive: bool = False) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= LONGEST:
        raise InvalidValue(
            f"{option} must be seconds or a timedelta, of at most 1,000 years; got {duration!r}.", option
        )
    if positive and value <= 0:
        raise InvalidValue(f"{option} must be longer than zero; got {duration!r}.", option)
    return float(value)
