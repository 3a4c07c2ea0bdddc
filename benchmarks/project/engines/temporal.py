# mypy: disable-error-code="import-not-found, untyped-decorator"
"""With the ORM in local activities, its fastest path, against the in-memory development server."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.project.engines import Starter
from benchmarks.project.ledger import bodies
from benchmarks.project.shapes import SHAPES

QUEUE = "bench"
TIMEOUT = timedelta(seconds=30)

nothing = activity.defn(bodies.nothing)
write = activity.defn(bodies.write)


@workflow.defn
class Flow:
    @workflow.run
    async def run(self, shape: str, run: int) -> None:
        empty_steps, writes = SHAPES[shape]
        for number in range(empty_steps):
            await workflow.execute_local_activity(nothing, args=[run, number], start_to_close_timeout=TIMEOUT)
        for number in range(writes):
            await workflow.execute_local_activity(
                write, args=[run, number, number == writes - 1], start_to_close_timeout=TIMEOUT
            )


def starter() -> Starter:
    loop = asyncio.new_event_loop()
    client = loop.run_until_complete(Client.connect(os.environ["TEMPORAL_ADDRESS"]))
    return lambda shape, run: loop.run_until_complete(
        client.start_workflow(Flow.run, args=[shape, run], id=str(run), task_queue=QUEUE)
    )


def work(threads: int, index: int, processes: int) -> None:
    async def serve() -> None:
        await Worker(
            await Client.connect(os.environ["TEMPORAL_ADDRESS"]),
            task_queue=QUEUE,
            workflows=[Flow],
            activities=[nothing, write],
            activity_executor=ThreadPoolExecutor(threads),
            max_concurrent_activities=threads,
            max_concurrent_local_activities=threads,
            workflow_runner=UnsandboxedWorkflowRunner(),
        ).run()

    asyncio.run(serve())
