import random
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from durableflows.schedules.timing import (
    Cron,
    Interval,
    checked_cron,
    checked_zone,
    last_ticks,
    ticks_between,
)

MADRID = ZoneInfo("Europe/Madrid")  # 2030: forward on 31 March, back on 27 October


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def ticks(expression, after, count):
    found = islice(Cron(checked_cron(expression), MADRID).after(at(after)), count)
    return [f"{datetime.fromtimestamp(tick, MADRID):%d %H:%M%z}"[:-2] for tick in found]


@pytest.mark.parametrize(
    ("expression", "after", "expected"),
    [
        ("0 12 * * *", "2030-03-30", ["30 12:00+01", "31 12:00+02", "01 12:00+02"]),
        ("0 12 * * *", "2030-10-26", ["26 12:00+02", "27 12:00+01", "28 12:00+01"]),
        ("30 2 * * *", "2030-03-30", ["30 02:30+01", "31 03:00+02", "01 02:30+02"]),
        ("30 2 * * *", "2030-10-26", ["26 02:30+02", "27 02:30+02", "28 02:30+01"]),
        ("30 2 * * *", "2030-10-27 01:10", ["28 02:30+01"]),  # asked inside the repeated hour
        ("0,30 2,3 * * *", "2030-03-31", ["31 03:00+02", "31 03:30+02", "01 02:00+02"]),
        ("@hourly", "2030-10-26 23:30", ["27 02:00+02", "27 02:00+01", "27 03:00+01"]),
        ("@hourly", "2030-03-30 23:30", ["31 01:00+01", "31 03:00+02"]),
        (" @Daily\n", "2030-01-01", ["02 00:00+01", "03 00:00+01"]),
        ("@weekly", "2030-01-01", ["06 00:00+01", "13 00:00+01"]),
        ("0  9\tL * *", "2030-02-01", ["28 09:00+01", "31 09:00+02"]),
    ],
)
def test_ticks(expression, after, expected):
    assert ticks(expression, after, len(expected)) == expected


@pytest.mark.parametrize(
    "zone", ["Europe/Madrid", "America/Santiago", "America/Havana", "Australia/Lord_Howe"]
)
@pytest.mark.parametrize("expression", ["0 0 * * *", "30 2 * * *", "30 23 * * *"])
def test_a_daily_time_ticks_once_on_each_day_of_a_year(zone, expression):
    timing, days = Cron(expression, ZoneInfo(zone)), []
    moment = datetime(2030, 1, 1, tzinfo=timing.zone).timestamp() - 1
    for _ in range(365):
        moment = next(timing.after(moment))  # afresh each time, as a worker does
        days.append(datetime.fromtimestamp(moment, timing.zone).date())
    assert days == [days[0] + timedelta(days=number) for number in range(365)]


def test_the_latest_ticks_are_the_end_of_all_the_ticks():
    chance = random.Random(4)
    for _ in range(100):
        timing = chance.choice(
            [Cron("*/20 * * * *", MADRID), Cron("30 2 * * *", MADRID), Interval(1234.567891, 1e9 + 0.3)]
        )
        first = next(timing.after(at("2030-10-25") + chance.uniform(0, 2e5)))
        until, most = first + chance.uniform(0, 2e5), chance.choice([1, 3, 1000])
        assert last_ticks(timing, first, until, most) == [first, *ticks_between(timing, first, until)][-most:]


def test_a_century_of_missed_ticks_is_not_walked():
    assert last_ticks(Cron("* * * * *", UTC), at("1980-01-01"), at("2080-01-01") + 5, 1) == [at("2080-01-01")]


def test_zones_as_people_give_them():
    assert checked_zone(MADRID) == checked_zone(" europe/madrid") == "Europe/Madrid"
    assert checked_zone(UTC) == "UTC"
