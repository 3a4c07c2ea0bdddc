# mypy: disable-error-code="import-not-found, untyped-decorator"
"""Through its Django integration. It has tasks only, so every run is one write."""

from django.core.management import call_command
from procrastinate.contrib.django import app

from benchmarks.project.engines import POLL_SECONDS, Starter
from benchmarks.project.ledger.bodies import write


@app.task(name="write")
def write_task(run: int) -> int:
    return write(run, 0, True)


def enqueue(shape: str, runs: int) -> None:
    write_task.batch_defer(*({"run": run} for run in range(runs)))


def starter() -> Starter:
    return lambda shape, run: write_task.defer(run=run)


def work(threads: int, index: int, processes: int) -> None:
    call_command(
        "procrastinate", "worker", f"--concurrency={threads}", f"--fetch-job-polling-interval={POLL_SECONDS}"
    )
