"""The jobs that only durableflows does."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from django.db import connection

from benchmarks.project.calls import trickle
from benchmarks.project.ledger import workflows
from durableflows import RunStatus, get_handle
from durableflows.models import WorkflowRun


def start(
    workflow: str, calls: list[list[Any]], options: dict[str, Any] | None = None
) -> tuple[float, float]:
    """Starts a run for each call, in one commit. Gives the times before and after."""
    definition = getattr(workflows, workflow).using(**options or {})
    connection.ensure_connection()
    began = time.time()
    if len(calls) == 1:  # it may have a key, which start_many() does not take
        definition.start(*calls[0])
    else:
        definition.start_many(calls)
    return began, time.time()


def start_together(connections: int, seconds: float) -> list[float]:
    """Starts runs on many connections at once. Gives the time at which each one had committed."""
    connected = threading.Barrier(connections)

    def keep_starting(_: int) -> list[float]:
        try:
            connection.ensure_connection()
        except BaseException:
            connected.abort()
            raise
        connected.wait()
        committed = []
        until = time.time() + seconds
        while time.time() < until:
            workflows.flow.start("single", 0)
            committed.append(time.time())
        return committed

    with ThreadPoolExecutor(connections) as pool:
        return [at for committed in pool.map(keep_starting, range(connections)) for at in committed]


def trickle_signals_and_starts(warm_up: int, samples: int) -> list[float]:
    """Signals the even runs and starts the odd ones."""
    handles = workflows.signalled.start_many((run,) for run in range(0, warm_up + samples, 2))
    while WorkflowRun.objects.exclude(status=RunStatus.WAITING).exists():
        time.sleep(0.02)
    return trickle(
        lambda run: workflows.flow.start("single", run) if run % 2 else handles[run // 2].signal("go"),
        warm_up,
        samples,
    )


def replay_cpu(steps: int) -> float:
    """The CPU seconds that it takes to load and replay the one long run. A query does just that."""
    handle = get_handle(WorkflowRun.objects.get().pk)
    began = time.process_time()
    replayed = handle.query("done")
    spent = time.process_time() - began
    if replayed != steps:
        raise RuntimeError(f"The replay reached step {replayed} of {steps}.")
    return spent


def execute(statement: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(statement)
