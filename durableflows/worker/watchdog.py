"""Frees both ends of a Django connection that has died without a word.

TCP keepalives find a lost host. They cannot see past a proxy that still acknowledges packets, and they
do not tell the server, whose backend keeps its transaction's locks.
"""

import sys
import time
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from psycopg.pq.abc import PGconn

from durableflows.conf import config
from durableflows.store import wire
from durableflows.store.sessions import ServiceSession
from durableflows.worker.outages import Outage, log

LOOKS_PER_LEASE = 3


def _waits() -> Iterator[tuple[FrameType, PGconn]]:
    """Each wait for an answer now under way. Reading it off the stacks costs a query nothing."""
    for top in sys._current_frames().values():
        frame: FrameType | None = top
        while frame is not None:
            if frame.f_code is psycopg.Connection.wait.__code__:
                yield frame, frame.f_locals["self"].pgconn
            elif frame.f_code is wire.exchange.__code__ or frame.f_code is wire.execute.__code__:
                yield frame, frame.f_locals["pgconn"]
            frame = frame.f_back


class Watchdog:
    def __init__(self, database: str, session: ServiceSession, tag: str) -> None:
        self._database = database
        self._session = session
        self._tag = tag
        self._opened: dict[int, weakref.ref[psycopg.Connection[Any]]] = {}  # by the backend's process id
        self._looks: dict[FrameType, int] = {}  # how often each wait has been seen
        connection_created.connect(self._note)

    def run(self) -> None:
        outage = Outage("watchdog")
        while True:
            time.sleep(config().LEASE / LOOKS_PER_LEASE)
            try:
                self._cut_unanswered()
                self._end_orphans()
            except psycopg.Error as error:
                outage.failed(error)
            else:
                outage.over()

    def _note(self, connection: BaseDatabaseWrapper, **_: object) -> None:
        if connection.vendor == "postgresql":
            driver = connection.connection
            wire.detect_dead_peer(driver.pgconn, config().LEASE)
            if connection.alias == self._database:
                self._opened[driver.pgconn.backend_pid] = weakref.ref(driver)

    def _open(self) -> dict[int, PGconn]:
        drivers = {pid: reference() for pid, reference in self._opened.copy().items()}
        return {pid: driver.pgconn for pid, driver in drivers.items() if driver and not driver.closed}

    def _cut_unanswered(self) -> None:
        """A slow query is left alone: only one that the server is not working on is cut."""
        pids = {id(pgconn): pid for pid, pgconn in self._open().items()}
        waits = {frame: pids[id(pgconn)] for frame, pgconn in _waits() if id(pgconn) in pids}
        self._looks = {frame: self._looks.get(frame, 0) + 1 for frame in waits}
        long = {frame: pid for frame, pid in waits.items() if self._looks[frame] > LOOKS_PER_LEASE}
        if not long:
            return
        within = config().LEASE / LOOKS_PER_LEASE
        request = {"pids": list(long.values()), "within": within, "direct": self._session.is_direct()}
        working = self._session.call("working_backends", request)
        for frame, pgconn in _waits():
            if frame in long and long[frame] not in working and wire.cut_if_silent(pgconn):
                log.warning("A query has had no answer, and the server is not running it: reconnecting.")

    def _end_orphans(self) -> None:
        if closed := list(self._opened.copy().keys() - self._open().keys()):
            self._session.call("end_transactions", {"tag": self._tag, "pids": list(map(str, closed))})
            for pid in closed:
                del self._opened[pid]
