"""Measurements, taken from the rows that the steps wrote, and the rounds that repeat them."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import psycopg

from benchmarks.jobs import BenchmarkError, Job
from benchmarks.lab import Lab, Site
from benchmarks.project.shapes import SHAPES
from benchmarks.results import Sheet, number, steady_rate

Figures = dict[str, float]  # by unit
Measure = Callable[[], Figures]

RATE = "runs/s"
MEMORY = "MB"
SECONDS = 3.0
TRIAL_SECONDS = 0.8
STALL_SECONDS = 90.0
LEAST_RUNS = 20


def await_rows(site: Site, expected: int, workers: Sequence[Job]) -> None:
    """Watches the ledger's sequence, which costs the same however many rows there are."""
    drawn, moved_at = 0, time.monotonic()
    while drawn < expected or site.value("SELECT count(*) FROM ledger_entry") < expected:
        time.sleep(0.1)
        for worker in workers:
            worker.raise_if_failed()
        before, drawn = drawn, site.value("SELECT last_value FROM ledger_entry_id_seq")
        if drawn != before:
            moved_at = time.monotonic()
        elif time.monotonic() - moved_at > STALL_SECONDS:
            verify_rows(site, expected)


def verify_rows(site: Site, expected: int) -> None:
    query = "SELECT count(*), count(DISTINCT (run, step)) FROM ledger_entry"
    found, distinct = site.connection.execute(query).fetchall()[0]
    if found != expected or distinct != expected:
        raise BenchmarkError(
            f"Expected {expected} rows, and found {distinct} with {found - distinct} doubles."
        )


def clear_ledger(site: Site) -> None:
    site.connection.execute("TRUNCATE ledger_entry RESTART IDENTITY")


def finish_times(site: Site) -> list[float]:
    query = "SELECT date_part('epoch', at) FROM ledger_entry WHERE last ORDER BY run"
    return [at for (at,) in site.connection.execute(query)]


def median_span(site: Site) -> float:
    """Seconds from a run's first row to its last."""
    query = "SELECT date_part('epoch', max(at) - min(at)) FROM ledger_entry GROUP BY run"
    return float(statistics.median(span for (span,) in site.connection.execute(query)))


def drain(site: Site, rows: int, threads: int) -> Figures:
    """Starts workers on what is queued."""
    with site.workers(threads) as workers:
        await_rows(site, rows, workers)
        memory = statistics.mean(worker.megabytes() for worker in workers)
    verify_rows(site, rows)
    return {RATE: steady_rate(finish_times(site)), MEMORY: memory}


def throughput(site: Site, shape: str, threads: int, runs: int) -> Figures:
    site.call("calls.enqueue", shape=shape, runs=runs)
    site.connection.execute("ANALYZE")
    return drain(site, runs * SHAPES[shape].writes, threads)


def fresh_throughput(lab: Lab, engine: str, shape: str, threads: int, runs: int) -> Figures:
    with lab.fresh(engine) as site:
        return throughput(site, shape, threads, runs)


def runs_for(lab: Lab, rate: float, seconds: float = SECONDS) -> int:
    return lab.scaled(rate * seconds, LEAST_RUNS)


@contextmanager
def noting_failure(sheet: Sheet, name: str) -> Iterator[None]:
    """One contender's failure is shown in the report, and the others go on."""
    try:
        yield
    except (BenchmarkError, psycopg.Error) as error:
        sheet.errors.append(f"{name}: {error}")
        print(f"  {name} failed: {error}", flush=True)


def shown(figures: Figures) -> str:
    return ", ".join(f"{number(value)} {unit}" for unit, value in figures.items())


def rounds(lab: Lab, sheet: Sheet, contenders: Mapping[str, Measure], count: int | None = None) -> None:
    """Takes turns, in alternating order, so that a drift in the machine's speed hits all alike."""
    names = list(contenders)
    for _ in range(count or lab.options.rounds):
        finished = []
        for name in names:
            with noting_failure(sheet, name):
                figures = contenders[name]()
                sheet.record(name, figures)
                print(f"  {name}: {shown(figures)}", flush=True)
                finished.append(name)
        names = finished[::-1]


def more_rounds(lab: Lab, sheet: Sheet, contenders: Mapping[str, Measure], *engines: str) -> None:
    """For engines whose ratio is nearer to its target than one round is to the next."""
    close = {name: measure for name, measure in contenders.items() if name.partition("@")[0] in engines}
    rounds(lab, sheet, close, 2 * lab.options.rounds)


def try_threads(
    sheet: Sheet, engine: str, counts: Sequence[int], unit: str, measure: Callable[[int], Figures]
) -> dict[int, float]:
    """One short trial at each thread count. Those that fail are left out."""
    tried = sheet.trials.setdefault(engine, {})
    for threads in counts:
        with noting_failure(sheet, f"trial of {label(engine, threads)}"):
            tried[threads] = measure(threads)[unit]
            print(f"  trial of {label(engine, threads)}: {number(tried[threads])} {unit}", flush=True)
    return tried


def label(engine: str, threads: int) -> str:
    return f"{engine}@{threads}"


def at_best_threads(
    lab: Lab, sheet: Sheet, shape: str, guesses: Mapping[str, float], also: Sequence[int] = ()
) -> dict[str, Measure]:
    """Contenders for throughput, each sized by its trial. A guess at an engine's rate only sizes that trial."""
    contenders: dict[str, Measure] = {}
    for engine in lab.chosen(*guesses):
        measure = partial(fresh_throughput, lab, engine, shape)
        trial = partial(measure, runs=runs_for(lab, guesses[engine], TRIAL_SECONDS))
        rates = try_threads(sheet, engine, lab.options.threads, RATE, trial)
        for threads, rate in rates.items():
            if rate == max(rates.values()) or threads in also:
                contenders[label(engine, threads)] = partial(measure, threads, runs_for(lab, rate))
    return contenders


def best_of(sheet: Sheet, engines: Sequence[str], unit: str = RATE, *, lowest: bool = False) -> str | None:
    names = [name for name in sheet.samples if name.partition("@")[0] in engines]
    return sheet.best(names, unit, lowest=lowest)
