"""What it costs the caller to start runs. No worker is running."""

from contextlib import ExitStack
from functools import partial

from benchmarks.lab import PROCESSES, Lab
from benchmarks.measuring import SECONDS, Figures, Measure, best_of, more_rounds, rounds
from benchmarks.peers import OURS, WORKFLOW_PEERS
from benchmarks.results import Sheet, steady_rate

STARTS = "starts/s"
CONNECTIONS = 64
FLUSH_MICROSECONDS = 2000


def _seconds(lab: Lab, full: float) -> float:
    return max(full * lab.options.scale, 0.2)


def _one_by_one(lab: Lab, engine: str) -> Figures:
    with lab.fresh(engine) as site:
        runs, rate = site.call("calls.start_rate", seconds=_seconds(lab, SECONDS / 2))
        if engine == OURS:
            site.expect_runs(runs)
    return {STARTS: rate}


def _in_bulk(lab: Lab) -> Figures:
    runs = lab.scaled(10_000, 2)
    with lab.fresh() as site:
        began, ended = site.start("flow", [["single", run] for run in range(runs)])
        site.expect_runs(runs)
    return {STARTS: runs / (ended - began)}


def starts(lab: Lab, sheet: Sheet) -> None:
    """start() from one connection, and start_many() of 10,000, beside the peers' starts."""
    contenders: dict[str, Measure] = {
        engine: partial(_one_by_one, lab, engine) for engine in lab.chosen(OURS, *WORKFLOW_PEERS)
    }
    rounds(lab, sheet, contenders | {"start_many": partial(_in_bulk, lab)})
    more_rounds(lab, sheet, contenders, OURS, "absurd")
    peer = best_of(sheet, WORKFLOW_PEERS, STARTS)
    sheet.compare("start() from one connection vs the fastest peer", OURS, peer, STARTS, "more than", 1)
    sheet.compare(
        "start_many() of 10,000 vs the fastest peer's starts", "start_many", peer, STARTS, "at least", 10
    )


def _together(lab: Lab, *, notifying: bool) -> Figures:
    with lab.fresh() as site, ExitStack() as stack:
        site.connection.execute(f"ALTER DATABASE {site.name} SET commit_delay = {FLUSH_MICROSECONDS}")
        site.connection.execute(f"ALTER DATABASE {site.name} SET commit_siblings = 0")
        if not notifying:
            site.connection.execute("ALTER TABLE durableflows_work DISABLE TRIGGER durableflows_hint")
        share = {"connections": CONNECTIONS // PROCESSES, "seconds": _seconds(lab, SECONDS)}
        jobs = [stack.enter_context(site.job("own_calls.start_together", **share)) for _ in range(PROCESSES)]
        committed = [at for job in jobs for at in job.result()]
        site.expect_runs(len(committed))
    return {STARTS: steady_rate(committed)}


def concurrent_starts(lab: Lab, sheet: Sheet) -> None:
    """64 connections starting at once on a disk that takes 2 ms to flush, with and without NOTIFY."""
    measure = partial(_together, lab)
    rounds(
        lab,
        sheet,
        {"notifying": partial(measure, notifying=True), "silent": partial(measure, notifying=False)},
    )
    sheet.compare(
        "64 connections starting vs no notification", "notifying", "silent", STARTS, "at least", 0.85
    )
