"""Turning due ticks into runs. Any number of processes may do it at once."""

import logging
from collections.abc import Callable
from typing import Any

from durableflows.registry import definitions
from durableflows.schedules.declaring import in_force, sync_declared
from durableflows.schedules.runs import MOST_TICKS, start_requests, timing_in
from durableflows.schedules.timing import last_ticks, next_tick
from durableflows.store import schedules
from durableflows.store.records import Json
from durableflows.store.sessions import DjangoSession
from durableflows.text import storable

__all__ = ["fire_due", "next_due_at", "seconds_until_due", "sync_declared"]

SCHEDULES_PER_CLAIM = 200
STARTS_PER_STATEMENT = 1000
BYTES_PER_STATEMENT = 8 * 1024 * 1024
CLAIM_SECONDS = 5  # then another process takes over from one that died or froze with the claim
MISSED_AFTER = 60
RETRY_ERRORS_AFTER = 60

log = logging.getLogger("durableflows")


def _scope() -> Json:
    return {"workflows": list(definitions()), "declared": list(in_force())}


def next_due_at(database: str) -> float | None:
    """When this process next has a schedule to fire, in epoch seconds on the engine's clock."""
    due_at: float | None = DjangoSession(database).call("next_tick", _scope())["due_at"]
    return due_at


def seconds_until_due(database: str) -> float:
    seen = DjangoSession(database).call("next_tick", _scope())
    return float("inf" if seen["due_at"] is None else seen["due_at"] - seen["now"])


def fire_due(database: str, should_stop: Callable[[], bool] = lambda: False) -> int:
    """Fires what was due when it was called, and returns how many runs that started."""
    session, started = DjangoSession(database), 0
    # One moment for the whole pass, so that the last of many schedules is not late by the pass's own length.
    now = schedules.clock(database)
    claim = _scope() | {"due_by": now, "hold": CLAIM_SECONDS, "limit": SCHEDULES_PER_CLAIM}
    while not should_stop() and (revisions := dict(session.call("claim_schedules", claim))):
        firings: list[Json] = []
        count = size = 0
        for row in schedules.rows(database).filter(pk__in=revisions, next_at__isnull=False):
            firing = {"id": row.pk, "revision": revisions[row.pk]} | _firing(row, now)
            firings.append(firing)
            count += len(firing["starts"])
            size += len(firing["starts"]) * len(row.input)
            if count >= STARTS_PER_STATEMENT or size >= BYTES_PER_STATEMENT:
                started += session.call("fire", {"firings": firings})
                firings, count, size = [], 0, 0
        started += session.call("fire", {"firings": firings})
    return started


def _firing(row: Any, now: float) -> Json:
    try:
        starts = start_requests(row, _ticks_to_start(row, now), now)
        upcoming = next_tick(timing_in(row), now)
    except Exception as error:  # one bad row must not stop the others; it keeps its tick
        problem = storable(f"{type(error).__name__}: {error}")
        if problem != row.error:
            log.error("Schedule %s cannot start its run: %s", row.name, problem)
        return {"starts": [], "next_at": row.next_tick, "due_at": now + RETRY_ERRORS_AFTER, "error": problem}
    return {"starts": starts, "next_at": upcoming, "due_at": upcoming, "error": ""}


def _ticks_to_start(row: Any, now: float) -> list[float]:
    first = row.next_tick
    ticks = last_ticks(timing_in(row), first, now, MOST_TICKS if row.missed == "all" else 1)
    if row.missed == "skip" and (ticks != [first] or now - first > MISSED_AFTER):
        return []
    if row.missed == "all" and ticks[0] != first:
        log.warning("Schedule %s missed over %s ticks, and starts only the latest.", row.name, MOST_TICKS)
    return ticks
