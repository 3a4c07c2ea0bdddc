"""Its worker runs one task at a time, so each "thread" is a process. Every run is one write."""

import os

from django.core.management import call_command

from benchmarks.project.engines import POLL_SECONDS, Starter
from benchmarks.project.ledger.tasks import write_task


def starter() -> Starter:
    return lambda shape, run: write_task.enqueue(run)


def work(threads: int, index: int, processes: int) -> None:
    for _ in range(threads - 1):
        if not os.fork():
            break
    call_command("db_worker", interval=POLL_SECONDS, startup_delay=False, verbosity=0)
