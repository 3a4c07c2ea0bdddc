"""Ten times the work may cost ten times as much, and no more."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from benchmarks.lab import Lab, Site
from benchmarks.measuring import (
    MEMORY,
    Figures,
    Measure,
    await_rows,
    best_of,
    label,
    median_span,
    rounds,
    try_threads,
    verify_rows,
)
from benchmarks.peers import OURS
from benchmarks.results import Sheet

WALL = "s"
CPU = "CPU s"
PER_STEP = "ms/step"
PER_RUN = "ms/run"
BRANCHES = "steps/s"
# What "the same cost" is taken to mean: the allowance of "at most 12x for 10x the work".
SAME_COST = 1.2


def _one_at_a_time(site: Site, workflow: str, runs: int, *arguments: Any) -> Figures:
    """The median time of a run, and what all of them cost the one worker thread."""
    with site.workers(threads=1, processes=1) as (worker,):
        cpu_before = worker.cpu_seconds()
        site.start(workflow, [[run, *arguments] for run in range(runs)])
        await_rows(site, 2 * runs, [worker])
        costs = {CPU: worker.cpu_seconds() - cpu_before, MEMORY: worker.megabytes()}
    verify_rows(site, 2 * runs)
    return {WALL: median_span(site), **costs}


def _long_run(lab: Lab, steps: int, runs: int) -> Figures:
    with lab.fresh() as site:
        figures = {PER_STEP: _one_at_a_time(site, "long_run", runs, steps)[WALL] * 1000 / steps}
        if runs == 1:
            figures[CPU] = site.call("own_calls.replay_cpu", steps=steps)
    return figures


def long_run(lab: Lab, sheet: Sheet) -> None:
    """The cost of a step in a run of 10,000 and in a run of 100, and the long run's replay."""
    long, short = "10,000 steps", "100 steps"
    measure = partial(_long_run, lab)
    rounds(
        lab,
        sheet,
        {long: partial(measure, lab.scaled(10_000), 1), short: partial(measure, 100, lab.scaled(20, 2))},
    )
    sheet.compare("cost per step in a run of 10,000 vs 100", long, short, PER_STEP, "at most", SAME_COST)
    sheet.limit("loading and replaying 10,000 steps", long, CPU, "under", 0.25)


def _waits(lab: Lab, count: int) -> Figures:
    with lab.fresh() as site:
        return _one_at_a_time(site, "polling", 1, lab.scaled(count))


def waits(lab: Lab, sheet: Sheet) -> None:
    """A polling loop that takes a step and sleeps 2 ms, 2,000 times and 200 times."""
    many, few = "2,000 waits", "200 waits"
    rounds(lab, sheet, {many: partial(_waits, lab, 2000), few: partial(_waits, lab, 200)})
    sheet.compare("time of 2,000 waits vs 200", many, few, WALL, "at most", 12)
    sheet.compare("worker CPU for 2,000 waits vs 200", many, few, CPU, "at most", 12)
    sheet.compare("worker memory after 2,000 waits vs 200", many, few, MEMORY, "at most", SAME_COST)


def _values(lab: Lab, size: int, runs: int) -> Figures:
    with lab.fresh() as site:
        return {PER_RUN: _one_at_a_time(site, "carrying", lab.scaled(runs, 2), size)[WALL] * 1000}


def values(lab: Lab, sheet: Sheet) -> None:
    """A list of records of 100 B, 10 KB and 1 MB, returned by one step and passed to the next."""
    sizes = {"100 B": (100, 150), "10 KB": (10_000, 100), "1 MB": (1_000_000, 7)}
    rounds(lab, sheet, {name: partial(_values, lab, size, runs) for name, (size, runs) in sizes.items()})
    sheet.compare("cost of a 10 KB value vs 100 B", "10 KB", "100 B", PER_RUN, "at most", 100)
    sheet.compare("cost of a 1 MB value vs 10 KB", "1 MB", "10 KB", PER_RUN, "at most", 100)


def _fan_out(lab: Lab, engine: str, width: int, threads: int) -> Figures:
    width = lab.scaled(width, 5)
    with lab.fresh(engine) as site:
        with site.workers(threads) as workers:
            if engine == OURS:
                site.start("fan_out", [[width]])
            else:
                site.call("engines.dbos.start_fan_out", width=width)
            await_rows(site, width + 2, workers)
        verify_rows(site, width + 2)
        seconds = median_span(site)
    return {BRANCHES: width / seconds, WALL: seconds}


def _best_fan_out_threads(
    lab: Lab, sheet: Sheet, engine: str, width: int, counts: Sequence[int]
) -> list[int]:
    tried = try_threads(sheet, engine, counts, BRANCHES, partial(_fan_out, lab, engine, width))
    return sorted(tried, key=tried.__getitem__)[-1:]


def fan_out(lab: Lab, sheet: Sheet) -> None:
    """One run with 10,000 parallel steps and one with 1,000. DBOS gets 500, to keep the row short."""
    contenders: dict[str, Measure] = {}
    for threads in _best_fan_out_threads(lab, sheet, OURS, 1000, lab.options.threads):
        for name, width in (("10,000", 10_000), ("1,000", 1000)):
            contenders[label(name, threads)] = partial(_fan_out, lab, OURS, width, threads)
    if lab.chosen("dbos"):
        counts = [threads for threads in lab.options.threads if threads > 1]  # its parent holds a thread
        for threads in _best_fan_out_threads(lab, sheet, "dbos", 150, counts):
            contenders[label("dbos", threads)] = partial(_fan_out, lab, "dbos", 500, threads)
    rounds(lab, sheet, contenders)
    wide, narrow, dbos = (best_of(sheet, [name], BRANCHES) for name in ("10,000", "1,000", "dbos"))
    sheet.compare("time of a fan-out of 10,000 vs 1,000", wide, narrow, WALL, "at most", 12)
    sheet.compare("rate of a fan-out of 10,000 vs DBOS's of 500", wide, dbos, BRANCHES, "at least", 2)
