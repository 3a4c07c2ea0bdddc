"""Throughput in a database that is in a bad way, beside a clean one."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from benchmarks import seeding
from benchmarks.jobs import BenchmarkError
from benchmarks.lab import DEFAULT_THREADS, Lab, Seed, Site
from benchmarks.measuring import (
    MEMORY,
    RATE,
    Figures,
    await_rows,
    clear_ledger,
    drain,
    finish_times,
    rounds,
    runs_for,
    throughput,
    verify_rows,
)
from benchmarks.results import Sheet, steady_rate

# Runs of one write, where claiming and ending weigh the most.
SHAPE = "single"
ONE_PER_KEY = {"QUEUES": {"default": {"concurrency_per_key": 1}}}


def _threads(lab: Lab) -> int:
    return lab.options.threads[0] if len(lab.options.threads) == 1 else DEFAULT_THREADS


def _on_copy(
    lab: Lab, runs: int, seed: Seed | None = None, settings: Mapping[str, Any] | None = None
) -> Figures:
    with lab.fresh(seed=seed) as site:
        site.settings = settings or {}
        return throughput(site, SHAPE, _threads(lab), runs)


def _in_place(lab: Lab, site: Site, runs: int) -> Figures:
    clear_ledger(site)
    site.call("calls.enqueue", shape=SHAPE, runs=runs)
    return drain(site, runs, _threads(lab))


@cache
def _runs(lab: Lab) -> int:
    return runs_for(lab, _on_copy(lab, runs_for(lab, 2000, 1))[RATE])


def _beside_clean(
    lab: Lab,
    sheet: Sheet,
    what: str,
    measure: Callable[[int], Figures],
    share: float = 0.8,
    settings: Mapping[str, Any] | None = None,
) -> None:
    runs = _runs(lab)
    clean = partial(_on_copy, lab, runs, settings=settings)
    rounds(lab, sheet, {sheet.row: partial(measure, runs), "clean": clean})
    sheet.compare(f"throughput {what} vs clean", sheet.row, "clean", RATE, "at least", share)


def sleepers(lab: Lab, sheet: Sheet) -> None:
    """Throughput and worker memory with 1,000,000 sleeping runs."""
    with lab.reused(seeding.million_sleepers) as site:
        _beside_clean(lab, sheet, "with 1,000,000 sleeping runs", partial(_in_place, lab, site), 0.9)
    sheet.compare("worker memory with them vs clean", sheet.row, "clean", MEMORY, "at most", 1.1)


def ended(lab: Lab, sheet: Sheet) -> None:
    """Throughput with 1,000,000 ended runs."""
    with lab.reused(seeding.million_ended) as site:
        _beside_clean(lab, sheet, "with 1,000,000 ended runs", partial(_in_place, lab, site))


def _due_copies(site: Site, count: int, workflow: str) -> None:
    site.start("payment", [[False]])
    seeding.multiply(site, count, workflow=f"'{workflow}'")


def _unknown_runs(lab: Lab, site: Site) -> None:
    _due_copies(site, lab.scaled(100_000), "another_service.flow")


def unknown(lab: Lab, sheet: Sheet) -> None:
    """Throughput behind 100,000 due runs of a workflow that the workers do not know."""
    _beside_clean(lab, sheet, "behind 100,000 unknown runs", partial(_on_copy, lab, seed=_unknown_runs))


def _held_runs(lab: Lab, site: Site) -> None:
    """The first takes the key's one slot and keeps it for an hour."""
    call = [0, 3600, str(lab.scratch / "held")]
    site.start("slow_call", [call] * lab.scaled(100_000, 2), concurrency_key="tenant")


def _behind_held(lab: Lab, runs: int) -> Figures:
    with lab.fresh(seed=_held_runs) as site:
        site.settings = ONE_PER_KEY
        waiting = site.count_runs() - 1
        figures = throughput(site, SHAPE, _threads(lab), runs)
        if (found := site.value("SELECT count(*) FROM durableflows_work WHERE state = 'held'")) < waiting:
            raise BenchmarkError(f"Only {found} of {waiting} runs stayed held.")
    return figures


def held(lab: Lab, sheet: Sheet) -> None:
    """Throughput of a queue's other runs while 100,000 are held on one concurrency key."""
    _beside_clean(
        lab, sheet, "with 100,000 runs held on one key", partial(_behind_held, lab), settings=ONE_PER_KEY
    )


def old_snapshot(lab: Lab, sheet: Sheet) -> None:
    """Throughput after 300,000 runs have ended under a snapshot that keeps their dead rows."""
    with lab.fresh() as site, lab.server.connect(site.name) as holder:
        _due_copies(site, lab.scaled(300_000), "ledger.payment")
        holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        holder.execute("SELECT FROM pg_class LIMIT 1")
        for statement in (  # the row versions that claiming and ending leave behind in the work table
            "UPDATE durableflows_work SET state = 'running', token = 1, worker_id = gen_random_uuid()",
            "DELETE FROM durableflows_work",
            "UPDATE durableflows_workflowrun SET status = 'succeeded', ended_at = now()",
            "VACUUM ANALYZE",
            "CHECKPOINT",
        ):
            site.connection.execute(statement)
        _beside_clean(lab, sheet, "with 300,000 ended under an old snapshot", partial(_in_place, lab, site))


def _with_stale_plans(lab: Lab, runs: int) -> Figures:
    with lab.fresh() as site:
        for table in seeding.TABLES:  # an analysis would make the workers plan again
            site.connection.execute(f"ALTER TABLE durableflows_{table} SET (autovacuum_enabled = false)")
        site.connection.execute("VACUUM ANALYZE")
        with site.workers(_threads(lab)) as workers:
            seeding.start_sleepers(site)
            site.call("calls.trickle_starts", warm_up=lab.scaled(200, 4), samples=10)
            seeding.await_rest(site)
            seeding.multiply(site, lab.scaled(100_000), "workflow = 'ledger.sleeper'")
            clear_ledger(site)
            site.call("calls.enqueue", shape=SHAPE, runs=runs)
            await_rows(site, runs, workers)
        verify_rows(site, runs)
        return {RATE: steady_rate(finish_times(site))}


def stale_plans(lab: Lab, sheet: Sheet) -> None:
    """Throughput of workers that made their plans on empty tables, which then got 100,000 rows."""
    _beside_clean(lab, sheet, "with plans cached on empty tables", partial(_with_stale_plans, lab))
