"""Sends traffic and faults together, lets the runs end, and gathers the figures."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import repeat
from pathlib import Path

import psutil
from django.core.management import call_command

from chaos import checker
from chaos.database import WITHOUT_FENCE, column, wait_until
from chaos.faults import FREEZE_WORKER, Faults
from chaos.fleet import Worker
from chaos.proxy import Proxy
from chaos.report import Figures, Options
from chaos.traffic import Traffic
from durableflows import get_schedule
from orders_demo.postgres import Postgres
from orders_demo.shop.reconciliation import Check

# Traffic waits while this many runs are due, so that the workers are busy but not buried.
BACKLOG = 150
DRAIN_SECONDS = 120

RUNS_BY_KIND = """
SELECT CASE
    WHEN kind = 'delivery' THEN 'Outbox deliveries' WHEN workflow = 'chaos.tick' THEN 'Scheduled runs'
    WHEN parent_id IS NULL THEN 'Workflows: orders, batches, subscriptions and restocks'
    WHEN kind = 'workflow' THEN 'Child workflows' ELSE 'Steps on another queue' END
FROM durableflows_workflowrun"""
OPEN_RUNS = """SELECT concat_ws(' ', workflow, id, status, reason) FROM durableflows_workflowrun
    WHERE ended_at IS NULL"""


class Soak:
    def __init__(self, options: Options, server: Postgres, folder: Path, stack: ExitStack) -> None:
        call_command("migrate", run_syncdb=True, verbosity=0)
        if options.without_fence:
            column(WITHOUT_FENCE)
        assert server.port is not None
        proxy = stack.enter_context(Proxy(server.port))

        def worker(name: str, url: str, *arguments: str) -> Worker:
            started = Worker(name, folder, url, *arguments)
            stack.callback(started.kill)
            return started

        proxied = server.url.replace(f":{server.port}/", f":{proxy.port}/")
        victims = [worker("proxied", proxied), worker("first", server.url), worker("second", server.url)]
        # No signal reaches this one, so its memory shows the whole soak. Its code never changes either.
        self._spared = worker("spared", server.url, "--queues=default,orders,payments,shipping")
        self._options = options
        self._traffic = Traffic(options.seed)
        self._faults = Faults(options.seed, server, proxy, victims)
        self._figures = Figures(options, column("SHOW server_version")[0])
        self._runs = 0
        self._count_at = 0.0
        self._over = threading.Event()
        for each in (*victims, self._spared):
            wait_until(each.children, 120, 0.1)

    def run(self) -> Figures:
        began, figures = time.monotonic(), self._figures
        with ThreadPoolExecutor(1) as thread:
            try:
                injecting = thread.submit(self._inject)
                self._send(injecting, began + self._options.time_limit)
            finally:
                self._over.set()
        injecting.result()
        get_schedule("tick").pause()
        wait_until(self._is_drained, DRAIN_SECONDS, 0.2)
        figures.seconds = time.monotonic() - began
        figures.faults, figures.delays = self._faults.landed, self._faults.delays
        figures.runs.update(column(RUNS_BY_KIND))
        column("ANALYZE")
        figures.checks = [
            *checker.check(self._traffic),
            Check("No run is left open (from the engine's tables)", figures.runs.total(), column(OPEN_RUNS)),
        ]
        return figures

    def _inject(self) -> None:
        """Spreads the faults evenly over the runs."""
        options, faults = self._options, self._faults
        for name in repeat(FREEZE_WORKER) if options.without_fence else faults.plan():
            while self._runs < options.runs * (faults.landed.total() + 1) / (options.faults + 1):
                if self._over.wait(0.02):
                    return
            faults.inject(name)
            if self._over.wait(0.1) or faults.landed.total() >= options.faults:
                return
            if options.without_fence and checker.check_batches(self._traffic.batches)[0].offenders:
                return

    def _send(self, injecting: Future[None], deadline: float) -> None:
        """Goes on until both goals are met, so that no fault meets idle workers."""
        options = self._options
        while time.monotonic() < deadline:
            if injecting.done() and (injecting.exception() or self._runs >= options.runs):
                return
            (due,) = column("SELECT count(*) FROM durableflows_work WHERE state = 'ready'")
            for _ in range(5 if due < BACKLOG else 0):
                self._traffic.send()
            self._traffic.follow_up()
            self._count_runs()
            time.sleep(0.02 if due < BACKLOG else 0.1)

    def _count_runs(self) -> None:
        if time.monotonic() < self._count_at:
            return
        self._count_at = time.monotonic() + 0.5
        (self._runs,) = column("SELECT count(*) FROM durableflows_workflowrun")
        with suppress(psutil.NoSuchProcess, StopIteration):
            process = next(iter(self._spared.children().values()))
            self._figures.memory.append((self._runs, process.pid, process.memory_info().rss))

    def _is_drained(self) -> bool:
        self._traffic.follow_up()
        return not (self._traffic.has_plans or column("SELECT 1 FROM durableflows_work LIMIT 1"))
