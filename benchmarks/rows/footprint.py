"""What one worker takes: connections while its steps wait, and CPU while it has nothing to do."""

import tempfile
import time
from functools import partial

from benchmarks.jobs import BenchmarkError, Job, wait_until
from benchmarks.lab import Lab
from benchmarks.measuring import Figures, rounds
from benchmarks.peers import OURS
from benchmarks.results import Sheet

IDLE_SECONDS = 4.0
IDLE_CPU = "% of a core"
CONNECTIONS = """
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
"""


def _io_steps(lab: Lab) -> Figures:
    runs, connections = lab.scaled(500, 2), []
    with lab.fresh() as site, tempfile.NamedTemporaryFile("r", dir=lab.scratch) as journal:

        def all_ended() -> bool:
            connections.append(site.value(CONNECTIONS))
            return site.count_runs("ended_at IS NULL") == 0

        with site.workers(threads=runs, processes=1):
            began, _ = site.start("slow_call", [[run, 1, journal.name] for run in range(runs)])
            time.sleep(0.05)  # for the starter's own connection to go
            wait_until(all_ended, "the steps to end")
        if sorted(map(int, journal)) != list(range(runs)):
            raise BenchmarkError("A step was lost or ran twice.")
        site.expect_runs(runs, "status = 'succeeded'")
        ended = site.value("SELECT date_part('epoch', max(ended_at)) FROM durableflows_workflowrun")
    return {"s": ended - began, "connections": max(connections)}


def io_steps(lab: Lab, sheet: Sheet) -> None:
    """500 steps that each wait 1 s, on one worker with 500 threads."""
    rounds(lab, sheet, {OURS: partial(_io_steps, lab)})
    sheet.limit("500 steps of 1 s: from the start to the last ending", OURS, "s", "at most", 3)
    sheet.limit("500 steps of 1 s: most connections seen", OURS, "connections", "at most", 10)


def _idle_cpu(worker: Job, seconds: float) -> Figures:
    before = worker.cpu_seconds()
    time.sleep(seconds)
    return {IDLE_CPU: (worker.cpu_seconds() - before) / seconds * 100}


def idle(lab: Lab, sheet: Sheet) -> None:
    """The CPU of a worker and its supervisor, on default settings, with nothing to do."""
    with lab.fresh() as site, site.workers(processes=1) as (worker,):
        site.call("calls.trickle_starts", warm_up=20, samples=0)
        rounds(lab, sheet, {OURS: partial(_idle_cpu, worker, max(IDLE_SECONDS * lab.options.scale, 1))})
    sheet.limit("an idle worker", OURS, IDLE_CPU, "under", 1)
