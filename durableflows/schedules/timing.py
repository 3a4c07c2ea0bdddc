"""When a schedule ticks. Instants are epoch seconds, so that a repeated hour compares correctly."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone, tzinfo
from functools import lru_cache
from itertools import takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from durableflows.exceptions import InvalidValue
from durableflows.text import checked_name, suggestion

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def checked_zone(zone: object) -> str:
    name = checked_name(str(zone) if isinstance(zone, ZoneInfo | timezone) else zone, "timezone", 100).strip()
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        known = available_timezones()
        if spelt := {each.lower(): each for each in known}.get(name.lower().replace(" ", "_")):
            return spelt
        raise InvalidValue(f"There is no time zone {name!r}. {suggestion(name, known)}", "timezone") from None


def checked_cron(cron: object) -> str:
    text = " ".join(cron.split()) if isinstance(cron, str) else cron
    expression = checked_name(text, "cron", 1000)
    if expression.startswith("@"):
        if expression.lower() not in NICKNAMES:
            raise InvalidValue(f"There is no {expression!r}. {suggestion(expression, NICKNAMES)}", "cron")
        return NICKNAMES[expression.lower()]
    if (fields := len(expression.split())) != 5:
        raise InvalidValue(
            f"A cron expression has 5 fields (minute, hour, day of month, month, day of week), and "
            f"{expression!r} has {fields}. For an interval, use every=...",
            "cron",
        )
    try:
        next(CronSim(expression, datetime(2000, 1, 1)))
    except CronSimError as error:
        raise InvalidValue(f"{error} in the cron expression {expression!r}.", "cron") from None
    except StopIteration:
        raise InvalidValue(f"No date matches the cron expression {expression!r}.", "cron") from None
    return expression


@dataclass(frozen=True)
class Cron:
    expression: str
    zone: tzinfo

    def after(self, moment: float) -> Iterator[float]:
        for local in CronSim(self.expression, datetime.fromtimestamp(math.floor(moment), self.zone)):
            # From inside a repeated hour, cronsim can answer with that hour's first pass.
            if (tick := local.timestamp()) > moment:
                yield (moment := tick)


@dataclass(frozen=True)
class Interval:
    seconds: float
    since: float

    def after(self, moment: float) -> Iterator[float]:
        # In whole microseconds, as the database keeps them, so that a tick read back is the same tick.
        length, origin = round(self.seconds * 1e6), round(self.since * 1e6)
        tick = origin + (round(moment * 1e6) - origin) // length * length
        while True:
            tick += length
            yield tick / 1e6


Timing = Cron | Interval


def timing_of(cron: str, every: float | None, zone: str, since: float) -> Timing:
    return Cron(cron, ZoneInfo(zone)) if every is None else Interval(every, since)


@lru_cache(maxsize=1024)  # one schedule per customer means many that are alike
def next_tick(timing: Timing, moment: float) -> float:
    return next(timing.after(moment))


def ticks_between(timing: Timing, after: float, until: float) -> Iterator[float]:
    return takewhile(lambda tick: tick <= until, timing.after(after))


def last_ticks(timing: Timing, first: float, until: float, most: int) -> list[float]:
    """The latest ticks from `first`, which is one, to `until`. A long outage costs no more than a short one."""
    if next_tick(timing, first) > until:
        return [first]
    reach = 1.0
    while True:
        after = max(first, until - reach)
        ticks = list(ticks_between(timing, after, until))
        if after == first or len(ticks) >= most:
            return [first, *ticks][-most:]
        reach *= 4
