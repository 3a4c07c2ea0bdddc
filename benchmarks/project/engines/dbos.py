# mypy: disable-error-code="import-not-found, untyped-decorator"
"""With the ORM in plain steps, at least once: its transactional steps need SQLAlchemy."""

import os
import threading

from dbos import DBOS, DBOSClient

from benchmarks.project.engines import POLL_SECONDS, Starter
from benchmarks.project.ledger import bodies
from benchmarks.project.shapes import SHAPES

QUEUE = "bench"
PREFETCH = 100

nothing = DBOS.step(name="nothing")(bodies.nothing)
write = DBOS.step(name="write")(bodies.write)


@DBOS.workflow(name="flow")
def flow(shape: str, run: int) -> None:
    empty_steps, writes = SHAPES[shape]
    for number in range(empty_steps):
        nothing(run, number)
    for number in range(writes):
        write(run, number, number == writes - 1)


@DBOS.workflow(name="fan_out")
def fan_out(width: int) -> None:
    write(0, 0, False)
    handles = [DBOS.enqueue_workflow(QUEUE, write, 0, number, False) for number in range(1, width + 1)]
    for handle in handles:
        handle.get_result(polling_interval_sec=POLL_SECONDS)
    write(0, width + 1, True)


def launch(threads: int, executor: str) -> None:
    DBOS(
        config={
            "name": "bench",
            "system_database_url": os.environ["DATABASE_URL"],
            "log_level": "ERROR",
            "application_version": "1",
            "executor_id": executor,
            "max_executor_threads": threads,
        }
    )
    DBOS.launch()


def setup() -> None:
    launch(4, "setup")
    DBOS.register_queue(QUEUE, worker_concurrency=PREFETCH, polling_interval_sec=POLL_SECONDS)
    DBOS.destroy()


def starter() -> Starter:
    client = DBOSClient(system_database_url=os.environ["DATABASE_URL"])
    return lambda shape, run: client.enqueue({"workflow_name": "flow", "queue_name": QUEUE}, shape, run)


def start_fan_out(width: int) -> None:
    client = DBOSClient(system_database_url=os.environ["DATABASE_URL"])
    client.enqueue({"workflow_name": "fan_out", "queue_name": QUEUE}, width)


def work(threads: int, index: int, processes: int) -> None:
    launch(threads, str(index))
    threading.Event().wait()
