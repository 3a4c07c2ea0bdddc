"""The jobs that every engine can do."""

import os
import random
import time
from collections.abc import Callable, Iterable
from importlib import import_module

from django.core.management import call_command
from django.db import transaction

from benchmarks.project.ledger.models import Entry

engine = import_module(f"benchmarks.project.engines.{os.environ['BENCHMARK_ENGINE'].replace('-', '_')}")


def migrate() -> None:
    call_command("migrate", run_syncdb=True, verbosity=0)
    if hasattr(engine, "setup"):
        engine.setup()


def work(threads: int, index: int, processes: int) -> None:
    engine.work(threads, index, processes)


def enqueue(shape: str, runs: int) -> None:
    """Fills the queue before any worker starts. This is not timed."""
    if hasattr(engine, "enqueue"):
        engine.enqueue(shape, runs)
        return
    start = engine.starter()
    with transaction.atomic():
        for run in range(runs):
            start(shape, run)


def start_rate(seconds: float) -> tuple[int, float]:
    """Starts runs one by one, each in its own commit. Gives how many, and the rate after the first."""
    start = engine.starter()
    start("single", 0)
    runs, began = 1, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds:
        start("single", runs)
        runs += 1
    return runs, (runs - 1) / elapsed


def trickle(act: Callable[[int], object], warm_up: int, samples: int) -> list[float]:
    """A burst that warms the workers, then single calls with gaps. Gives the time of each single call."""
    for run in range(warm_up):
        act(run)
    while Entry.objects.count() < warm_up:
        time.sleep(0.02)
    return list(_spaced(act, range(warm_up, warm_up + samples)))


def _spaced(act: Callable[[int], object], runs: range) -> Iterable[float]:
    for run in runs:
        time.sleep(random.uniform(0.04, 0.08))  # uneven, so that no polling loop falls into step
        called_at = time.time()
        act(run)
        yield called_at


def trickle_starts(warm_up: int, samples: int) -> list[float]:
    start = engine.starter()
    return trickle(lambda run: start("single", run), warm_up, samples)
