"""Why a run is not moving, in a sentence."""

from collections.abc import Sequence
from datetime import datetime
from uuid import UUID

from django.db.models.functions import Now

from durableflows.models import Queue, Work, Worker, WorkflowRun
from durableflows.options import timestamp
from durableflows.statuses import RunStatus, WorkState
from durableflows.text import clock_time


def explain(database: str, runs: Sequence[WorkflowRun]) -> dict[UUID, str]:
    """In three queries at most, however many runs there are."""
    reasons = {run.pk: run.reason if run.status != RunStatus.RUNNING else "" for run in runs}
    queued = [run.pk for run in runs if run.status == RunStatus.QUEUED]
    if queued:
        workers = list(Worker.objects.using(database).filter(expires_at__gt=Now(), stopping=False))
        paused = set(Queue.objects.using(database).filter(paused=True).values_list("name", flat=True))
        for work in Work.objects.using(database).filter(run__in=queued):
            reasons[work.run_id] = _why_queued(work, workers, paused)
    return reasons


def _why_queued(work: Work, workers: list[Worker], paused: set[str]) -> str:
    knowing = [worker for worker in workers if work.workflow in worker.workflows]
    if work.state == WorkState.WAITING and isinstance(work.due_at, datetime):
        return f"Starts at {clock_time(timestamp(work.due_at))}."
    if work.queue in paused:
        return f"Queue {work.queue!r} is paused."
    if not workers:
        return "No worker is running. Start one with manage.py run_workflow_worker."
    if not knowing:
        return f"No live worker knows {work.workflow}. It stays queued for one that does."
    if work.queue and not any(worker.queues is None or work.queue in worker.queues for worker in knowing):
        return f"No live worker takes queue {work.queue!r}."
    if work.state == WorkState.HELD:
        return f"Waiting behind other runs of key {work.concurrency_key!r}."
    if work.state == WorkState.SUSPECT:
        return "Was running in several crashes, and waits to run in a process of its own."
    return f"Waiting for its turn on queue {work.queue!r}." if work.queue else "Waiting for a worker."
