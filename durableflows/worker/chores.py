"""Periodic work on Django's connection, in a thread of its own. Every process does it; none is a leader."""

import random
import time
from collections.abc import Callable
from functools import partial

from django.db import Error as DatabaseError
from django.db import connections

from durableflows.conf import config
from durableflows.schedules import declaring, firing
from durableflows.store import pruning, wire
from durableflows.worker.lending import is_pooled
from durableflows.worker.outages import Outage, log

LOOK_EVERY = 1.0  # for schedules that other processes have created or changed
SHORTEST_PAUSE = 0.05  # a due schedule may be locked by somebody's open transaction
PAUSE_AFTER_FAULT = 5.0


class Chores:
    def __init__(self, database: str, on_started: Callable[[], None]) -> None:
        self._database = database
        self._on_started = on_started  # tells this process's fetcher that runs have been started
        self._is_stopping: Callable[[], bool] = lambda: False
        self._outage = Outage("scheduler")
        self._sync = _Chore(partial(self._attempt, self._sync_declared))
        self._fire = _Chore(partial(self._attempt, self._fire_due))
        self._prune = _Chore(partial(self._attempt, self._prune_expired))

    def catch_up(self) -> None:
        """Does what is due, once. For --burst."""
        self._do_what_is_due()
        connections[self._database].close()

    def run(self, is_stopping: Callable[[], bool]) -> None:
        """Returns when the worker stops, and outlasts any database trouble."""
        self._is_stopping = is_stopping
        connection = connections[self._database]
        while not is_stopping():
            self._do_what_is_due()
            if is_pooled(connection):
                connection.close()
            due_at = min(chore.due_at for chore in (self._sync, self._fire, self._prune))
            time.sleep(max(due_at - time.monotonic(), 0))
        connection.close()

    def _do_what_is_due(self) -> None:
        self._keep_schedules()
        self._prune.do_if_due()

    def _keep_schedules(self) -> bool:
        """Also called between batches of pruning, which thus delays no tick. Returns whether to stop."""
        self._sync.do_if_due()
        self._fire.do_if_due()
        return self._is_stopping()

    def _attempt(self, work: Callable[[], float]) -> float:
        connection = connections[self._database]
        try:
            pause = work()
        except Exception as error:
            connection.close()
            if isinstance(error, DatabaseError) and wire.is_transient(error):
                return self._outage.failed(error)
            log.exception("Schedules or pruning failed, and will be tried again.")
            return PAUSE_AFTER_FAULT
        self._outage.over()
        return pause

    def _sync_declared(self) -> float:
        firing.sync_declared(self._database)
        return declaring.CONFIRM_EVERY

    def _fire_due(self) -> float:
        wait = firing.seconds_until_due(self._database)
        if wait > 0:
            return min(wait, LOOK_EVERY)
        if firing.fire_due(self._database, self._is_stopping):
            self._on_started()
        return SHORTEST_PAUSE

    def _prune_expired(self) -> float:
        retention = config().RETENTION
        if retention is None:
            return float("inf")
        pruned = pruning.prune(self._database, retention, self._keep_schedules)
        if any(pruned):
            log.info("Pruned %s runs and %s outbox messages.", *pruned)
        # The spread keeps workers that started together from pruning together.
        return min(max(retention / 20, 1), 600) * random.uniform(0.5, 1.5)


class _Chore:
    """Work that says how long to pause before it is done again."""

    def __init__(self, work: Callable[[], float]) -> None:
        self._work = work
        self.due_at = float("-inf")

    def do_if_due(self) -> None:
        if time.monotonic() >= self.due_at:
            pause = self._work()
            self.due_at = time.monotonic() + pause
