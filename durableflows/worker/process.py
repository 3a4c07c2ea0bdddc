"""One worker process: its fetcher, threads, checkpoint writer and listener."""

import contextvars
import os
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg
from django.db import connections
from django.dispatch import Signal

from durableflows import signals
from durableflows.conf import config
from durableflows.engine import announcements, executor
from durableflows.statuses import RunStatus
from durableflows.store import beginning
from durableflows.store.dispatch import LeaseLost
from durableflows.store.records import Claim, Json
from durableflows.store.sessions import ServiceSession
from durableflows.worker.abandoned import Abandoned
from durableflows.worker.chores import Chores
from durableflows.worker.fetcher import Fetcher
from durableflows.worker.host import WorkerHost
from durableflows.worker.lending import Lender, is_pooled
from durableflows.worker.listener import listen
from durableflows.worker.outages import Outage, log
from durableflows.worker.pool import Pool, Seat
from durableflows.worker.setup import Setup
from durableflows.worker.watchdog import Watchdog
from durableflows.worker.writer import Writer


class PatientSession:
    """For threads that hold a run: their call waits out an outage."""

    def __init__(self, session: ServiceSession, on_failure: Callable[[], None]) -> None:
        self._session = session
        self._on_failure = on_failure
        self._outage = Outage("history reader")

    def call(self, function: str, request: Any) -> Any:
        return self._outage.wait_out(partial(self._session.call, function, request), self._on_failure)


class WorkerProcess:
    def __init__(self, setup: Setup, worker: str) -> None:
        self.setup = setup
        self.id = worker
        self.tag = beginning.worker_tag(worker)
        self.stopping = False
        self.is_direct = False  # known to reach the server through no pooler
        self.owned: dict[str, int] = {}  # each run's token, from its claim until its last change is written
        self._owned_lock = threading.Lock()
        # A rescue ends transactions by this name, those that plain steps and chores open included.
        connections[setup.database].settings_dict["OPTIONS"]["application_name"] = self.tag
        self.lender = Lender(setup.database)
        reading, self._writing = setup.session(self.tag), setup.session(self.tag)
        self.reader = PatientSession(reading, self.lender.make_room)
        self._watchdog = Watchdog(setup.database, reading, self.tag)
        self.abandoned = Abandoned(worker, self.reader.call)
        self.pool: Pool = Pool(setup.threads, self._advance, lambda: self.fetcher.room_freed())
        self.writer = Writer(self._writing, setup.version, lambda: bool(self.pool.backlog), self._finished)
        self.fetcher = Fetcher(self)
        self._receivers = ThreadPoolExecutor(1, "durableflows-signals")

    def run(self, ask_for_successor: Callable[[], None]) -> None:
        """Returns once stopped and drained."""
        self._enlist()
        quiet_for = config().LEASE / 3
        start_service(self.writer.run)
        start_service(partial(listen, self.setup.session(self.tag, quiet_for), quiet_for, self.fetcher.hint))
        chores = Chores(self.setup.database, self.fetcher.hint)
        if self.setup.burst:
            chores.catch_up()
        else:
            start_service(partial(chores.run, lambda: self.stopping))
        try:
            while not self.stopping:
                was_idle = not self.owned
                self.fetcher.step()
                if self.setup.burst and was_idle and self.fetcher.found_nothing and self._all_are_idle():
                    break
                if self.abandoned.piled_up(config().LEASE):
                    log.warning(
                        "Timed-out attempts are still running, so a new process takes over from this one."
                    )
                    ask_for_successor()
                    break
                self.fetcher.wait()
        except LeaseLost:
            log.warning("This process was silent for a whole lease, and its runs have moved on.")
            ask_for_successor()
        self._drain()

    def _enlist(self) -> None:
        """Takes out the lease, which the supervisor renews from then on."""
        setup = self.setup
        about = {"id": self.id, "host": socket.gethostname(), "pid": os.getpid(), "threads": setup.threads}
        self.reader.call(
            "enlist", setup.scope() | about | {"version": setup.version, "lease": config().LEASE}
        )
        with suppress(psycopg.Error):
            # Asking also connects the writer, before steps can fill the server.
            self.is_direct = self._writing.is_direct()
        start_service(self._watchdog.run)

    def run_one_suspect(self) -> None:
        self._enlist()
        start_service(self.writer.run)
        self.accept(self.fetcher.claim_suspect())
        self._await_idle()
        self._drain()

    def stop(self) -> None:
        self.stopping = True
        self.fetcher.wake()
        log.info("This process takes no more runs, and hands back the %s that it has.", len(self.owned))

    def _all_are_idle(self) -> bool:
        if self.reader.call("is_busy", self.setup.scope()):
            return False
        self.fetcher.step()  # what ended just before that answer may have left something due
        return self.fetcher.found_nothing

    def _await_idle(self) -> None:
        while self.pool.active or not self.writer.is_idle:
            time.sleep(0.01)

    def _drain(self) -> None:
        self.stopping = True
        for claim in self.pool.withdraw(older_than=0):
            self.finish(claim, claim.handed_back(untouched=True))
        self._await_idle()
        self._receivers.shutdown()
        self.lender.close_spare(idle_for=0)

    def accept(self, claims: list[Claim], *, first: bool = False) -> None:
        with self._owned_lock:
            self.owned.update((claim.run, claim.token) for claim in claims)
        self.pool.submit(claims, first=first)

    def finish(self, claim: Claim, change: Json | None) -> None:
        if change is None:
            self._finished([(claim, None, False)])
        else:
            self.writer.finish(claim, change)

    def _advance(self, seat: Seat) -> None:
        claim = seat.claim
        while claim is not None:
            host = WorkerHost(self, seat, claim)
            try:
                # An empty context, so that no tenant or language is left over from another run.
                contextvars.Context().run(executor.advance, host, claim)
            except BaseException as error:
                claim = host.claim or claim
                host.finish(
                    claim, claim.blocked(error, f"{type(error).__name__} left the workflow.", host.version)
                )
            host.return_connections()
            claim = host.next_claim

    def _finished(self, finished: list[tuple[Claim, Json | None, bool]]) -> None:
        with self._owned_lock:
            for claim, _, _ in finished:
                if self.owned.get(claim.run) == claim.token:
                    del self.owned[claim.run]
        self.fetcher.hint()  # a timer, a parent or a limited queue's next run may be due
        succeeded = []
        for claim, change, ended in finished:
            if change is None:
                log.info("%s has moved on from this worker.", announcements.label(claim))
            elif ended and change["ending"]["status"] == RunStatus.SUCCEEDED:
                succeeded.append(claim)
            elif signal := announcements.log_finish(claim, change, ended=ended):
                self._announce(signal, [claim.run])
        announcements.log_successes(succeeded)
        self.announce_ended([claim.run for claim in succeeded])

    def announce_ended(self, runs: list[str]) -> None:
        self._announce(signals.run_ended, runs)

    def _announce(self, signal: Signal, runs: list[str]) -> None:
        def send() -> None:
            announcements.send(signal, self.setup.database, runs)
            for connection in connections.all(initialized_only=True):
                if connection.errors_occurred or is_pooled(connection):
                    connection.close()

        if runs and signal.receivers:
            self._receivers.submit(send)


def start_service(service: Callable[[], None]) -> None:
    """A process with a dead service would hold its runs for ever, so it dies with it and is replaced."""

    def run() -> None:
        try:
            service()
        except BaseException:
            log.exception("A worker service failed.")
            os._exit(70)

    threading.Thread(target=run, daemon=True).start()
