"""Deleting what is older than the retention period. Each batch is a transaction of its own."""

from collections.abc import Callable, Iterator
from typing import NamedTuple
from uuid import UUID

from django.db import OperationalError
from psycopg.errors import LockNotAvailable

from durableflows.store import erasing, outbox, schedules
from durableflows.store.chores import brief_transaction
from durableflows.store.sessions import DjangoSession
from durableflows.text import utc

RUNS_PER_PAGE = 200
ROWS_PER_BATCH = 2000


class Pruned(NamedTuple):
    runs: int  # children included
    messages: int


def prune(database: str, older_than: float, should_stop: Callable[[], bool] = lambda: False) -> Pruned:
    """Deletes what ended over `older_than` seconds ago. `should_stop` is asked between batches."""
    before = max(schedules.clock(database) - older_than, 0)

    def total(batches: Iterator[int]) -> int:
        deleted = 0
        while not should_stop() and (count := next(batches, None)) is not None:
            deleted += count
        return deleted

    total(_trim_histories(database, before))  # first, since it sets old children free
    return Pruned(total(_prune_runs(database, before)), total(_prune_messages(database, before)))


def _trim_histories(database: str, before: float) -> Iterator[int]:
    request = {"before": before, "rows": ROWS_PER_BATCH}
    while True:
        with brief_transaction(database):
            request["after"] = DjangoSession(database).call("trim_histories", request)
        if request["after"] is None:
            return
        yield 0


def _prune_runs(database: str, before: float) -> Iterator[int]:
    request = {"before": before, "limit": RUNS_PER_PAGE}
    while (page := DjangoSession(database).call("expired_runs", request))["after"]:
        request["after"], runs = page["after"], page["runs"]
        while True:
            seen, erased = _erase_some(database, runs, before) if runs else (0, 0)
            yield erased
            if not (runs := runs[seen:]):
                break


def _erase_some(database: str, runs: list[str], before: float) -> tuple[int, int]:
    """How many of the runs it has dealt with, and how many that erased, children included."""
    request = {"runs": runs, "before": before, "rows": ROWS_PER_BATCH}
    try:
        with brief_transaction(database):
            locked = DjangoSession(database).call("lock_prunable", request)
            erased = erasing.erase(database, [UUID(run) for run in locked["sizes"]])
    except OperationalError as error:
        if not isinstance(error.__cause__, LockNotAvailable):
            raise
        return len(runs), 0  # somebody's transaction holds a child; these wait for the next pass
    return locked["seen"], sum(locked["sizes"][str(run)] for run in erased)


def _prune_messages(database: str, before: float) -> Iterator[int]:
    while deleted := outbox.prune_messages(database, utc(before), ROWS_PER_BATCH):
        yield deleted
