"""Django connections belong to the process and are lent to a thread for one claim.

So idle and warm threads hold none, and one opens only when a step uses the ORM.
"""

import threading
import time
from contextlib import suppress

from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from durableflows.conf import config
from durableflows.store import wire

IDLE_SECONDS = 30
Connections = dict[str, BaseDatabaseWrapper]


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


def _detect_dead_peer(connection: BaseDatabaseWrapper, **_: object) -> None:
    if connection.vendor == "postgresql":
        wire.detect_dead_peer(connection.connection.pgconn, config().LEASE)


class Lender:
    def __init__(self) -> None:
        self._spare: list[tuple[float, Connections]] = []
        self._lock = threading.Lock()
        connection_created.connect(_detect_dead_peer)

    def borrow(self) -> Connections:
        with self._lock:
            lent = self._spare.pop()[1] if self._spare else None
        if lent is None:
            lent = {alias: connections.create_connection(alias) for alias in connections}
            for connection in lent.values():
                connection.inc_thread_sharing()
        use(lent)
        return lent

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
                if connection.settings_dict["OPTIONS"].get("pool"):
                    close({"": connection})  # back to Django's pool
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
