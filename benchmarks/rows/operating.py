"""The operator's tools on a big database."""

from dataclasses import replace
from functools import partial

from benchmarks import seeding
from benchmarks.jobs import BenchmarkError
from benchmarks.lab import Lab, Site
from benchmarks.measuring import MEMORY, RATE, Figures, rounds
from benchmarks.results import Check, Sheet
from benchmarks.rows.growth import SAME_COST

LARGE, SMALL = "1,000,000 runs", "1,000 runs"
SHORT_STEPS = 100
PATIENCE = 600.0


def _add_subjects(site: Site, long_steps: int) -> None:
    """The runs that the cases act on. What must read a whole history, as an export does, gets the short one."""
    for key, steps in {"long": long_steps, "short": SHORT_STEPS, "asked": 0}.items():
        site.start("sleeper", [[steps]], key=key)
    site.start("payment", [[True]], key="failed")
    site.call("calls.enqueue", shape="outbox", runs=100)
    seeding.settle(site)
    site.connection.execute("ANALYZE")


def _time_everything(sheet: Sheet, site: Site, size: str) -> list[str]:
    """Gives the names of the cases."""
    with site.workers(processes=1), site.job("operator_calls.time_everything") as job:
        found = job.result(PATIENCE)
    for case, figures in found.items():
        if isinstance(figures, dict):
            sheet.record(f"{case}, {size}", figures)
        elif (error := f"{case.replace(': ', ' ')}, {size}: {figures}") not in sheet.errors:
            sheet.errors.append(error)
    return list(found)


def _judge(sheet: Sheet, case: str) -> bool:
    """Adds the case's check, and tells whether its number of queries grew."""
    names = (f"{case}, {LARGE}", f"{case}, {SMALL}")
    sheet.compare(case, *names, "ms", "at most", 3)
    (large, small), (many, few) = ([sheet.median(name, unit) for name in names] for unit in ("ms", "queries"))
    if large is None or small is None or many is None or few is None:
        return False
    basis = f"{large:.1f} ms and {many:g} queries; with {SMALL}, {small:.1f} ms and {few:g}"
    sheet.checks[-1] = replace(sheet.checks[-1], basis=basis)
    return many > few and "ask" not in case.split()  # an ask polls for its answer


def pages(lab: Lab, sheet: Sheet) -> None:
    """Each admin page, endpoint and command with 1,000,000 runs and one of 10,000 steps, vs 1,000 and 100."""
    with lab.reused(seeding.million_ended) as large, lab.fresh() as small:
        seeding.add_ended(small, 1000)
        _add_subjects(small, SHORT_STEPS)
        _add_subjects(large, lab.scaled(10_000, SHORT_STEPS))
        for _ in range(lab.options.rounds):
            _time_everything(sheet, small, SMALL)
            cases = _time_everything(sheet, large, LARGE)
    grown = [case for case in cases if _judge(sheet, case)]
    sheet.checks.append(
        Check("cases that make more queries", len(grown), "at most", 0, "cases", "; ".join(grown))
    )


def _replay(lab: Lab, runs: int) -> Figures:
    with lab.fresh() as site:
        seeding.add_sleepers(site, runs, steps=3)
        site.connection.execute("VACUUM ANALYZE")
        with site.job("operator_calls.replay_open_runs") as job:
            replayed, seconds, megabytes = job.result(PATIENCE)
    if replayed != runs:
        raise BenchmarkError(f"The command replayed {replayed} of {runs} open runs.")
    return {RATE: runs / seconds, MEMORY: megabytes}


def replay(lab: Lab, sheet: Sheet) -> None:
    """One pass of `workflows replay` over 50,000 open runs of three steps and a timer, and one over 5,000."""
    sizes = {"50,000 runs": 50_000, "5,000 runs": 5000}
    rounds(lab, sheet, {name: partial(_replay, lab, lab.scaled(runs, 10)) for name, runs in sizes.items()}, 1)
    many, few = sizes
    sheet.limit("workflows replay over 50,000 open runs", many, RATE, "at least", 1000)
    sheet.compare("its peak memory vs over 5,000", many, few, MEMORY, "at most", SAME_COST)
