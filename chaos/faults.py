"""The faults. Each returns whether it landed, and only those that did are counted."""

import random
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

import psutil

from chaos.database import column, wait_until
from chaos.fleet import Worker
from chaos.proxy import Link, Proxy
from orders_demo.postgres import Postgres

KILL_PROCESS = "SIGKILL to a worker process"
KILL_WORKER = "SIGKILL to a process and its supervisor"
FREEZE_WORKER = "SIGSTOP to both past the lease, then SIGCONT"
COMMITS = (rb"durableflows_checkpoint", rb"durableflows_write\(", rb"durableflows_claim", rb"COMMIT\0")
PATIENCE = 30


class Faults:
    def __init__(self, seed: int, server: Postgres, proxy: Proxy, workers: list[Worker]) -> None:
        self._seed = seed
        self._random = random.Random(f"targets {seed}")
        self._server, self._proxy, self._workers = server, proxy, workers
        self.landed: Counter[str] = Counter()
        self.delays: dict[str, list[float]] = defaultdict(list)  # until the last of its runs went on
        self._kinds: dict[str, tuple[Callable[[], bool], int]] = {  # each with its share
            KILL_PROCESS: (self._kill_process, 10),
            KILL_WORKER: (self._kill_worker, 3),
            FREEZE_WORKER: (self._freeze_worker, 3),
            "SIGSTOP to a worker process, then SIGCONT": (self._freeze_process, 3),
            "SIGTERM": (self._terminate_worker, 3),
            "PostgreSQL stopped with -m immediate": (self._crash_server, 1),
            "Backends terminated": (self._terminate_backends, 10),
            "A commit's answer dropped": (self._lose_answer, 10),
            "A connection left half-open": (self._go_half_open, 4),
            "A worker's clock skewed by up to a day": (self._skew_clock, 2),
            "A rolling deploy of changed code": (self._deploy, 1),
        }

    def plan(self) -> Iterator[str]:
        """Each kind once, so that a short soak has them all, and then by their shares."""
        order, deck = random.Random(f"faults {self._seed}"), list(self._kinds)
        while True:
            order.shuffle(deck)
            yield from deck
            deck = [name for name, (_, share) in self._kinds.items() for _ in range(share)]

    def inject(self, name: str) -> None:
        if self._kinds[name][0]():
            self.landed[name] += 1

    def _victim(self) -> tuple[Worker, dict[str, psutil.Process]]:
        """A worker that is up."""
        first = self._random.randrange(len(self._workers))
        candidates = self._workers[first:] + self._workers[:first]
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            for worker in candidates:
                if children := worker.children():
                    return worker, children
            time.sleep(0.1)
        raise RuntimeError(f"No worker has come up in {PATIENCE} s.")

    def _time_recovery(self, name: str, lost: list[str], strike: Callable[[], None]) -> None:
        """Strikes at frozen processes, and waits until each of their runs has been claimed again."""
        since, began = time.monotonic(), column("SELECT clock_timestamp()")[0]
        runs = column("SELECT run_id FROM durableflows_work WHERE worker_id = ANY (%s::uuid[])", lost)
        left = """SELECT 1 FROM durableflows_work WHERE run_id = ANY (%s)
            AND (worker_id = ANY (%s::uuid[]) OR state IN ('ready', 'suspect') AND due_at < %s)"""
        strike()
        if runs:
            wait_until(lambda: not column(left, runs, lost, began), PATIENCE)
            self.delays[name].append(time.monotonic() - since)

    def _stop_in_a_step(self, worker: Worker, children: list[str]) -> None:
        """Freezes a worker, if it can in a few tries, while it has writes that are not committed."""
        writing = """SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction'
            AND backend_xid IS NOT NULL AND substring(application_name, 14, 36) = ANY (%s)"""
        for _ in range(50):
            worker.signal_all(signal.SIGSTOP)
            time.sleep(0.005)
            if column(writing, children):
                return
            worker.signal_all(signal.SIGCONT)
            time.sleep(0.01)
        worker.signal_all(signal.SIGSTOP)

    def _kill_process(self) -> bool:
        worker, children = self._victim()
        lost, process = next(iter(children.items()))
        self._stop_in_a_step(worker, [lost])

        def strike() -> None:
            with suppress(psutil.NoSuchProcess):
                process.kill()
            worker.signal_all(signal.SIGCONT)

        self._time_recovery(KILL_PROCESS, [lost], strike)
        return True

    def _kill_worker(self) -> bool:
        worker, children = self._victim()
        self._stop_in_a_step(worker, list(children))
        self._time_recovery(KILL_WORKER, list(children), worker.kill)
        worker.start()
        return True

    def _freeze_worker(self) -> bool:
        worker, children = self._victim()
        self._stop_in_a_step(worker, list(children))
        self._time_recovery(FREEZE_WORKER, list(children), lambda: None)
        leases = "SELECT 1 FROM durableflows_worker WHERE id = ANY (%s::uuid[])"
        lapsed = wait_until(lambda: not column(leases, list(children)), PATIENCE)
        worker.signal_all(signal.SIGCONT)
        return lapsed

    def _freeze_process(self) -> bool:
        process = next(iter(self._victim()[1].values()))
        try:
            process.suspend()
        except psutil.NoSuchProcess:
            return False
        time.sleep(self._random.uniform(0.1, 2))
        with suppress(psutil.NoSuchProcess):  # its supervisor may have killed it by now
            process.resume()
        return True

    def _terminate_worker(self) -> bool:
        self._victim()[0].restart()
        return True

    def _skew_clock(self) -> bool:
        worker = self._victim()[0]
        worker.skew = self._random.choice((-1, 1)) * self._random.choice((30, 3600, 86400))
        worker.restart()
        return True

    def _deploy(self) -> bool:
        for worker in self._workers:
            wait_until(worker.children, PATIENCE, 0.1)
            worker.release += 1
            worker.restart()
            wait_until(worker.children, PATIENCE, 0.1)
        return True

    def _crash_server(self) -> bool:
        for worker in self._workers:  # one that is starting would exit, for whatever runs it to try again
            wait_until(worker.children, PATIENCE, 0.1)
        self._server.stop("immediate")
        self._server.start()
        return True

    def _terminate_backends(self) -> bool:
        return any(
            column(
                """SELECT pg_terminate_backend(pid) FROM (
                    SELECT pid FROM pg_stat_activity WHERE application_name ^@ 'durableflows '
                    ORDER BY xact_start IS NULL, md5(pid::text || %s) LIMIT %s) chosen""",
                str(self._random.random()),
                self._random.choice((1, 3, 10, 100)),
            )
        )

    def _lose_answer(self) -> bool:
        return self._proxy.on(self._random.choice(COMMITS), Link.lose_answer).wait(5)

    def _go_half_open(self) -> bool:
        request = self._random.choice((*COMMITS, rb"INSERT INTO", rb"durableflows_renew\("))
        return self._proxy.on(request, self._random.choice((Link.go_silent, Link.strand))).wait(5)
