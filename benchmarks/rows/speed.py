"""Throughput and latency beside the peers."""

import statistics
from functools import partial

from benchmarks.jobs import BenchmarkError
from benchmarks.lab import DEFAULT_THREADS, Lab
from benchmarks.measuring import (
    RATE,
    TRIAL_SECONDS,
    Figures,
    Measure,
    at_best_threads,
    await_rows,
    best_of,
    finish_times,
    fresh_throughput,
    label,
    more_rounds,
    rounds,
    runs_for,
    throughput,
    try_threads,
    verify_rows,
)
from benchmarks.peers import BARE, OURS, TASK_PEERS, WORKFLOW_PEERS
from benchmarks.project.shapes import OUTBOX_KEYS
from benchmarks.results import Sheet

LATENCY = "ms"
# What "a signal is about as fast as a start" is taken to mean.
SIGNAL_ALLOWANCE = 1.5


def orders(lab: Lab, sheet: Sheet) -> None:
    """Runs of three atomic ORM steps, beside the peers and the bare writes."""
    guesses = {OURS: 1000, BARE: 1500, "absurd": 450, "dbos": 300, "temporal": 120}
    contenders = at_best_threads(lab, sheet, "orders", guesses, also=[DEFAULT_THREADS])
    rounds(lab, sheet, contenders)
    more_rounds(lab, sheet, contenders, OURS, BARE)
    ours = best_of(sheet, [OURS])
    sheet.compare(
        "3 atomic steps vs the fastest peer", ours, best_of(sheet, WORKFLOW_PEERS), RATE, "at least", 2
    )
    sheet.compare(
        "3 atomic steps vs the bare ORM writes", ours, best_of(sheet, [BARE]), RATE, "at least", 0.8
    )
    peer = sheet.best([label(engine, DEFAULT_THREADS) for engine in WORKFLOW_PEERS], RATE)
    what = "on default threads vs the fastest peer on as many"
    sheet.compare(what, label(OURS, DEFAULT_THREADS), peer, RATE, "at least", 2)


def steps(lab: Lab, sheet: Sheet) -> None:
    """Runs of ten plain steps and a write, beside the peers."""
    guesses = {OURS: 800, "absurd": 200, "dbos": 150, "temporal": 100}
    rounds(lab, sheet, at_best_threads(lab, sheet, "steps", guesses))
    what = "10 plain steps and a write vs the fastest peer"
    sheet.compare(what, best_of(sheet, [OURS]), best_of(sheet, WORKFLOW_PEERS), RATE, "at least", 5)


def _waits(lab: Lab, engine: str, function: str, threads: int, samples: int) -> list[float]:
    warm_up, samples = 2 * lab.scaled(20, 2), lab.scaled(samples, 5)
    with lab.fresh(engine) as site:
        with site.workers(threads) as workers:
            called = site.call(function, warm_up=warm_up, samples=samples)
            await_rows(site, warm_up + samples, workers)
        verify_rows(site, warm_up + samples)
        return [(end - call) * 1000 for call, end in zip(called, finish_times(site)[warm_up:], strict=True)]


def _start_latency(lab: Lab, engine: str, threads: int, samples: int) -> Figures:
    waits = _waits(lab, engine, "calls.trickle_starts", threads, samples)
    return {LATENCY: statistics.median(waits), "ms at p95": sorted(waits)[int(len(waits) * 0.95)]}


def _signal_latency(lab: Lab, threads: int) -> Figures:
    """Signals and starts take turns, since the time that an idle machine needs to wake varies by the second."""
    waits = _waits(lab, OURS, "own_calls.trickle_signals_and_starts", threads, 80)
    signal, start = statistics.median(waits[::2]), statistics.median(waits[1::2])
    return {LATENCY: signal, "x": signal / start}


def latency(lab: Lab, sheet: Sheet) -> None:
    """From a start, and from a signal, to the next write on idle workers."""
    contenders: dict[str, Measure] = {}
    for engine in lab.chosen(OURS, *WORKFLOW_PEERS):
        measure = partial(_start_latency, lab, engine)
        tried = try_threads(sheet, engine, lab.options.threads, LATENCY, partial(measure, samples=10))
        if tried:
            threads = min(tried, key=tried.__getitem__)
            contenders[label(engine, threads)] = partial(measure, threads, 40)
            if engine == OURS:
                contenders["signal"] = partial(_signal_latency, lab, threads)
    rounds(lab, sheet, contenders)
    more_rounds(lab, sheet, contenders, OURS, "absurd")
    ours, peer = best_of(sheet, [OURS], LATENCY), best_of(sheet, WORKFLOW_PEERS, LATENCY, lowest=True)
    sheet.compare("start to first write vs the fastest peer", ours, peer, LATENCY, "at most", 0.5)
    sheet.limit("signal to next step vs a start", "signal", "x", "at most", SIGNAL_ALLOWANCE)


def tasks(lab: Lab, sheet: Sheet) -> None:
    """One-step tasks through the django.tasks backend, beside the task queues."""
    guesses = {OURS: 2000, "procrastinate": 500, "django-tasks-db": 300}
    rounds(lab, sheet, at_best_threads(lab, sheet, "task", guesses))
    what = "one-step tasks vs the faster task queue"
    sheet.compare(what, best_of(sheet, [OURS]), best_of(sheet, TASK_PEERS), RATE, "at least", 2)


def _deliveries(lab: Lab, threads: int, runs: int) -> Figures:
    with lab.fresh() as site:
        figures = throughput(site, "outbox", threads, runs)
        overtaken = site.value(
            "SELECT count(*) FROM (SELECT run < lag(run) OVER (PARTITION BY mod(run, %s) ORDER BY id) AS late "
            "FROM ledger_entry) deliveries WHERE late",
            OUTBOX_KEYS,
        )
    if overtaken:
        raise BenchmarkError(f"{overtaken} outbox messages were delivered out of their key's order.")
    return figures


def outbox(lab: Lab, sheet: Sheet) -> None:
    """Outbox deliveries, in order over 100 keys, beside one-step tasks."""
    contenders: dict[str, Measure] = {}
    for name, measure in {
        "outbox": partial(_deliveries, lab),
        "task": partial(fresh_throughput, lab, OURS, "task"),
    }.items():
        trial = partial(measure, runs=runs_for(lab, 1500, TRIAL_SECONDS))
        if rates := try_threads(sheet, name, lab.options.threads, RATE, trial):
            threads = max(rates, key=rates.__getitem__)
            contenders[label(name, threads)] = partial(measure, threads, runs_for(lab, rates[threads]))
    rounds(lab, sheet, contenders)
    what = "keyed outbox deliveries vs one-step tasks"
    sheet.compare(what, best_of(sheet, ["outbox"]), best_of(sheet, ["task"]), RATE, "at least", 0.5)
