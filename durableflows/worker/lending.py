"""Django connections belong to the process and are lent to a thread for one claim.

So idle and warm threads hold none, and one opens only when a step uses the ORM.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg
from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from durableflows.conf import config
from durableflows.engine.scope import ATTEMPT, EXECUTION
from durableflows.store import beginning
from durableflows.worker.outages import Outage

IDLE_SECONDS = 30
PATIENT_LEASES = 4
Connections = dict[str, BaseDatabaseWrapper]


def is_pooled(connection: BaseDatabaseWrapper) -> bool:
    return bool(connection.settings_dict["OPTIONS"].get("pool"))


def use(lent: Connections) -> None:
    for alias, connection in lent.items():
        connections[alias] = connection


def close(lent: Connections) -> None:
    for connection in lent.values():
        with suppress(Error):
            connection.close()


def close_broken(lent: Connections) -> None:
    """A dead connection would fail every later step."""
    for connection in lent.values():
        if connection.connection is not None and connection.errors_occurred:
            connection.errors_occurred = False
            with suppress(Error):
                if not connection.is_usable():
                    connection.close()


class Lender:
    def __init__(self, database: str) -> None:
        self._database = database
        self._outage = Outage("next step")
        self._spare: list[tuple[float, Connections]] = []
        self._lock = threading.Lock()

    def borrow(self) -> Connections:
        with self._lock:
            lent = self._spare.pop()[1] if self._spare else None
        if lent is None:
            lent = {alias: connections.create_connection(alias) for alias in connections}
            for connection in lent.values():
                connection.inc_thread_sharing()
            own = lent[self._database]
            own.get_new_connection = partial(self._connect, own.get_new_connection)  # type: ignore[method-assign]
        use(lent)
        return lent

    def _connect(self, connect: Callable[[Any], Any], parameters: Any) -> Any:
        """Waits for a server that is full or restarting, but not so long that the step would time out."""
        attempt, patience = ATTEMPT.get(), PATIENT_LEASES * config().LEASE
        if attempt and (attempt.step.options.timeout or attempt.step.options.heartbeat_timeout):
            patience = min(patience, attempt.seconds_left() / 4)
        deadline = time.monotonic() + patience
        while True:
            try:
                driver = connect(parameters)
            except psycopg.OperationalError as error:
                pause = self._outage.failed(error)
                if time.monotonic() + pause > deadline:
                    raise
                self.close_spare(idle_for=0)
                time.sleep(pause)
            else:
                if not Outage.refused_lately():
                    self._outage.over()
                beginning.spare_a_round_trip(driver)
                return driver

    def make_room(self) -> None:
        """For a thread that waits on a service, which may itself be waiting for room on a full server."""
        if Outage.refused_lately():
            self.close_spare(idle_for=0)
            if EXECUTION.get() is not None:  # between steps, so nothing is using it
                connections[self._database].close()

    def give_back(self, lent: Connections) -> None:
        is_open = False
        for connection in lent.values():
            if connection.in_atomic_block or (
                connection.connection is not None and not connection.autocommit
            ):
                close(lent)  # a step left a transaction open
                return
            if connection.connection is not None:
                is_open = True
                if is_pooled(connection) or Outage.refused_lately():
                    close({"": connection})  # back to Django's pool, or to a server that may be full
        close_broken(lent)
        with self._lock:  # open ones are lent first
            self._spare.insert(len(self._spare) if is_open else 0, (time.monotonic(), lent))

    def close_spare(self, idle_for: float = IDLE_SECONDS) -> None:
        cutoff = time.monotonic() - idle_for
        with self._lock:
            stale = [lent for since, lent in self._spare if since <= cutoff]
            self._spare = [spare for spare in self._spare if spare[0] > cutoff]
        for lent in stale:
            close(lent)
