"""On default settings, with the ORM in atomic steps: exactly once."""

from django.core.management import call_command
from django.db import transaction

from benchmarks.project.engines import Starter
from benchmarks.project.ledger.tasks import write_task
from benchmarks.project.ledger.workflows import flow
from benchmarks.project.shapes import OUTBOX_KEYS
from durableflows.outbox import publish


def starter() -> Starter:
    return flow.start


def enqueue(shape: str, runs: int) -> None:
    with transaction.atomic():
        if shape == "task":
            for run in range(runs):
                write_task.enqueue(run)
        elif shape == "outbox":
            for run in range(runs):
                publish("ledger.write", run, key=run % OUTBOX_KEYS)
        else:
            flow.start_many((shape, run) for run in range(runs))


def work(threads: int, index: int, processes: int) -> None:
    call_command("run_workflow_worker", threads=threads, shutdown_timeout=0.5)
