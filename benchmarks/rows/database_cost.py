"""What the engine costs the database server, from which its capacity follows."""

from contextlib import suppress
from functools import partial

import psutil

from benchmarks.lab import Lab, Site
from benchmarks.measuring import Figures, drain, rounds
from benchmarks.peers import BARE, OURS
from benchmarks.project.shapes import SHAPES
from benchmarks.results import Sheet

THREADS = 16
CPU = "server CPU ms/run"
STORED = """
    SELECT coalesce(sum(pg_total_relation_size(oid)), 0)::bigint FROM pg_class
    WHERE relname IN ('durableflows_workflowrun', 'durableflows_workflowstep')
"""
LOG_POSITION = "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint"


def _server_cpu(site: Site) -> float:
    """Of all its processes, those that have ended included."""
    postmaster = psutil.Process(site.connection.info.backend_pid).parent()
    assert postmaster is not None
    while True:
        children = postmaster.children()
        with suppress(psutil.NoSuchProcess):  # its time has just moved to the postmaster's count
            own = sum(postmaster.cpu_times()[:4])
            return float(own + sum(sum(process.cpu_times()[:2]) for process in children))


def _cost(lab: Lab, engine: str, shape: str, runs: int) -> Figures:
    runs = lab.scaled(runs, 20)
    with lab.fresh(engine) as site:
        site.connection.execute("CHECKPOINT")
        cpu, logged, stored = _server_cpu(site), site.value(LOG_POSITION), site.value(STORED)
        site.call("calls.enqueue", shape=shape, runs=runs)
        drain(site, runs * SHAPES[shape].writes, THREADS)
        site.connection.execute("VACUUM")
        return {
            CPU: (_server_cpu(site) - cpu) / runs * 1000,
            "WAL bytes/run": (site.value(LOG_POSITION) - logged) / runs,
            "stored bytes/run": (site.value(STORED) - stored) / runs,
        }


def database_cost(lab: Lab, sheet: Sheet) -> None:
    """Server CPU, log and storage for a run, from its start to its vacuum. These have no target."""
    contenders = {
        "1 atomic step": partial(_cost, lab, OURS, "single", 6000),
        "3 atomic steps": partial(_cost, lab, OURS, "orders", 3000),
        "10 plain steps and 1 atomic": partial(_cost, lab, OURS, "steps", 3000),
        "3 bare writes": partial(_cost, lab, BARE, "orders", 3000),
    }
    rounds(lab, sheet, contenders)
