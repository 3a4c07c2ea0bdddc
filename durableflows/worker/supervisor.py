"""The process that starts worker processes, renews their leases and replaces them.

It runs no user code, so a step that holds the GIL cannot let a lease lapse.
"""

import os
import select
import signal
import socket
import sys
import time
import uuid
from dataclasses import replace

import psycopg

from durableflows.conf import config
from durableflows.worker import presence
from durableflows.worker.child import Child, live
from durableflows.worker.outages import Outage, log
from durableflows.worker.rescuer import Rescuer, release_connections
from durableflows.worker.setup import Setup

TICK = 0.5
SHORT_TICK = 0.05
MAX_ALONE = 4
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Supervisor:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._lease = config().LEASE
        self._session = setup.session("durableflows supervisor", max(self._lease / 4, 1))
        self._rescuer = Rescuer(setup, self._session)
        self._outage = Outage("supervisor")
        self._children: list[Child] = []
        self._wanted = setup.processes
        self._stop_requests = 0
        self._kill_at: float | None = None
        self._renew_at = self._spawn_at = self._trust_leases_at = 0.0
        self._alarm, self._alarm_bell = socket.socketpair()

    def run(self) -> None:
        release_connections()
        self._alarm_bell.setblocking(False)
        signal.set_wakeup_fd(self._alarm_bell.fileno())
        handlers = {
            number: signal.signal(number, self._on_signal) for number in (*STOP_SIGNALS, signal.SIGCHLD)
        }
        try:
            while self._children or self._wanted:
                self._reap()
                self._obey_stop_requests()
                self._sleep(self._tend())
            self._tend()
        finally:
            signal.set_wakeup_fd(-1)
            for number, handler in handlers.items():
                signal.signal(number, handler)
            self._session.close()
            self._alarm.close()
            self._alarm_bell.close()

    def _on_signal(self, number: int, _: object) -> None:
        self._stop_requests += number in STOP_SIGNALS

    def _obey_stop_requests(self) -> None:
        now = time.monotonic()
        if self._stop_requests and self._kill_at is None:
            log.info("Stopping: running steps have %g s to finish.", self._setup.shutdown_timeout)
            self._wanted, self._kill_at, self._renew_at = 0, now + self._setup.shutdown_timeout, 0
            for child in self._children:
                child.signal(signal.SIGTERM)
        if self._kill_at is not None and (now >= self._kill_at or self._stop_requests > 1):
            for child in self._children:
                log.warning(
                    "Process %s is still in a step, and is killed. Its runs are handed back.", child.pid
                )
                child.signal(signal.SIGKILL)

    def _tend(self) -> float:
        """The work that needs the database. Returns how long to sleep."""
        try:
            self._renew()
            self._rescuer.free_dead()
            if self._wanted:
                own = {child.worker for child in self._children}
                suspects = self._rescuer.look_around(
                    own, trust_leases=time.monotonic() >= self._trust_leases_at
                )
                self._staff(suspects=suspects)
        except psycopg.Error as error:
            # The others could not renew either, and get the time to do so before their leases count.
            self._trust_leases_at = time.monotonic() + self._lease / 2
            return self._outage.failed(error)
        self._outage.over()
        # After starting a process for one suspect, it looks for the next as soon as it may start another.
        hurried = self._rescuer.unfinished or 0 < self._spawn_at - time.monotonic() <= SHORT_TICK
        return SHORT_TICK if hurried else min(TICK, self._lease / 5)

    def _renew(self) -> None:
        if self._children and time.monotonic() >= self._renew_at:
            request = {"workers": [child.worker for child in self._children], "lease": self._lease}
            self._session.call("renew", request | ({"stopping": True} if self._stop_requests else {}))
            self._renew_at = time.monotonic() + self._lease / 5

    def _staff(self, *, suspects: bool) -> None:
        if time.monotonic() >= self._spawn_at:
            for _ in range(
                self._wanted - sum(not (child.alone or child.retiring) for child in self._children)
            ):
                self._spawn(self._setup, alone=False)
            if suspects and sum(child.alone for child in self._children) < MAX_ALONE:
                self._spawn(replace(self._setup, threads=1), alone=True)
                self._spawn_at = time.monotonic() + SHORT_TICK

    def _spawn(self, setup: Setup, *, alone: bool) -> None:
        worker = str(uuid.uuid4())
        lock = presence.announce(worker)
        ours, theirs = socket.socketpair()
        child = Child(worker, 0, ours, lock, alone)
        sys.stdout.flush()
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # until the child has its own handlers
        child.pid = os.fork()
        if child.pid == 0:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self._session.disown()  # kept open: a full server would not let the supervisor back in
            for sibling in self._children:
                sibling.close()
            for inherited in (ours, self._alarm, self._alarm_bell):
                inherited.close()
            live(setup, worker, theirs, alone=alone)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        theirs.close()
        self._children.append(child)

    def _reap(self) -> None:
        for child in list(self._children):
            pid, status = os.waitpid(child.pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if pid and (os.WIFSTOPPED(status) or os.WIFCONTINUED(status)):
                child.frozen_since = time.monotonic() if os.WIFSTOPPED(status) else None
            elif pid:
                self._bury(child, os.waitstatus_to_exitcode(status))
            elif child.frozen_since and time.monotonic() - child.frozen_since > self._lease / 3:
                log.warning(
                    "Process %s has been stopped, and is killed so that its runs can go on.", child.pid
                )
                child.signal(signal.SIGKILL)

    def _bury(self, child: Child, exit_code: int) -> None:
        self._children.remove(child)
        child.close()
        crashed = exit_code != 0 and not self._stop_requests
        self._rescuer.dead[child.worker] = crashed
        if crashed:
            how = f"signal {-exit_code}" if exit_code < 0 else f"status {exit_code}"
            log.error("Process %s died with %s, and is replaced.", child.pid, how)
            self._spawn_at = time.monotonic() + (1 if exit_code == 70 else 0)
        elif self._setup.burst and not (child.alone or child.retiring):
            self._wanted = max(self._wanted - 1, 0)

    def _sleep(self, timeout: float) -> None:
        if not (self._children or self._wanted):
            return
        listening = {child.line: child for child in self._children if not child.retiring}
        for ready in select.select([self._alarm, *listening], [], [], timeout)[0]:
            said = ready.recv(1024)
            if ready in listening and said:
                listening[ready].retiring = True
            elif ready in listening:
                time.sleep(0.005)  # it is exiting, and cannot be reaped just yet
