"""Frees the runs of workers that are gone. Every supervisor does this; none is a leader."""

import socket

from django.db import connections

from durableflows import signals
from durableflows.engine import announcements
from durableflows.store.sessions import ServiceSession
from durableflows.worker import presence
from durableflows.worker.lending import is_pooled
from durableflows.worker.outages import log
from durableflows.worker.setup import Setup


class Rescuer:
    def __init__(self, setup: Setup, session: ServiceSession) -> None:
        self._setup = setup
        self._session = session
        self.dead: dict[str, bool] = {}  # this supervisor's own children, and whether each crashed
        self.unfinished = False  # a rescue met locks that are about to be freed, or may have left suspects

    def free_dead(self) -> None:
        self.unfinished = False
        for worker, crashed in list(self.dead.items()):
            if self._free(worker, "ended", crashed=crashed):
                del self.dead[worker]

    def look_around(self, own: set[str], *, trust_leases: bool) -> bool:
        """Returns whether a suspect is waiting for a process of its own."""
        seen = self._session.call("look_around", self._setup.scope() | {"host": socket.gethostname()})
        for worker in set(seen["neighbours"]) - own:
            if presence.is_dead(worker):
                self._free(worker, "was killed", crashed=True)
        for worker in set(seen["lapsed"]) - own if trust_leases else ():
            self._free(worker, "let its lease lapse", crashed=True, lapsed=True)
        return bool(seen["suspects"])

    def _free(self, worker: str, cause: str, **conditions: bool) -> bool:
        request = {"worker": worker, "remove": True} | {
            name: True for name, holds in conditions.items() if holds
        }
        answer = self._session.call("free", request)
        if answer["freed"]:
            log.warning("Worker %s %s; freed its %s runs.", worker, cause, answer["freed"])
        for run in answer["blocked"]:
            log.error("Run %s is blocked: it keeps killing its process.", run)
        if answer["blocked"]:
            announcements.send(signals.run_blocked, self._setup.database, answer["blocked"])
            release_connections()
        if answer["done"]:
            presence.forget(worker)
        if answer["freed"] or not answer["done"]:
            self.unfinished = True
        return bool(answer["done"])


def release_connections() -> None:
    """A connection or a pool's threads must not cross a fork."""
    for connection in connections.all(initialized_only=True):
        connection.close()
        if is_pooled(connection):
            connection.close_pool()  # type: ignore[attr-defined]
