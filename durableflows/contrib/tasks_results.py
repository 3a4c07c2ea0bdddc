"""A run, as the TaskResult that the Tasks framework expects."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

from durableflows import codec
from durableflows.contrib.tasks_api import base
from durableflows.models import FailedAttempt, Work, WorkflowRun, WorkflowStep
from durableflows.statuses import RunStatus
from durableflows.store.records import Json
from durableflows.text import as_django_time, utc

Status = base.TaskResultStatus
STATUSES = {
    RunStatus.RUNNING: Status.RUNNING,
    RunStatus.SUCCEEDED: Status.SUCCESSFUL,
    RunStatus.FAILED: Status.FAILED,
    RunStatus.CANCELLED: Status.FAILED,
    RunStatus.TERMINATED: Status.FAILED,
}
SOME_WORKER = "durableflows"  # a history does not say which worker made an attempt


@dataclass(frozen=True, kw_only=True)
class RecordedTaskError(base.TaskError):  # type: ignore[misc]
    stored: str = field(repr=False)

    @property
    def exception_class(self) -> type[BaseException]:
        """Django's would import the recorded name. A RecordedError stands in for a class not loaded."""
        return type(codec.decode_error(self.stored))


def task_error(stored: str) -> RecordedTaskError:
    error = codec.describe_error(stored)
    return RecordedTaskError(
        exception_class_path=json.loads(stored)["type"].replace(":", "."),
        traceback=error.traceback or f"{error.type}: {error.message}",
        stored=stored,
    )


def as_json(value: Any) -> Any:
    """The round trip that the framework promises, which also makes plain text of a SafeString or a choice."""
    return json.loads(json.dumps(base.normalize_json(value)))


def local(timestamp: float) -> datetime:
    return as_django_time(utc(timestamp))


def as_enqueued(task: Any, queue: str, priority: int, options: Json | None) -> Any:
    kept = (options or {}).get("task", {})
    given = {
        "queue_name": queue or task.queue_name,
        "priority": priority,
        "backend": kept.get("backend", task.backend),
        "run_after": local(kept["run_after"]) if "run_after" in kept else None,
    }
    if all(getattr(task, name) == value for name, value in given.items()):
        return task
    # replace() would validate, and a queue that has since left the settings must not hide a result.
    variant = object.__new__(type(task))
    return amend(variant, **{name: getattr(task, name) for name in task.__dataclass_fields__} | given)


def amend(frozen: Any, **values: Any) -> Any:
    for name, value in values.items():
        object.__setattr__(frozen, name, value)
    return frozen


def ready_result(task: Any, run: str, args: Any, kwargs: Any) -> Any:
    head = UUID(run).int >> 64  # a run's id holds the millisecond and the microsecond of its start
    return base.TaskResult(
        task=task,
        id=run,
        status=Status.READY,
        enqueued_at=local((head >> 16) / 1e3 + (head & 0xFFF) / 1e6),
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def stored_result(task: Any, run: WorkflowRun) -> Any:
    args, kwargs = _arguments(run)
    result = ready_result(as_enqueued(task, run.queue, run.priority, run.options), str(run.pk), args, kwargs)
    database, status = run._state.db, STATUSES.get(RunStatus(run.status), Status.READY)
    failures = list(FailedAttempt.objects.using(database).filter(run=run).order_by("started_at"))
    errors, starts = [each.error for each in failures], [each.started_at for each in failures]
    workers = [SOME_WORKER] * len(failures)

    if status == Status.SUCCESSFUL:
        entries = WorkflowStep.objects.using(database).filter(run=run).order_by("position")
        starts += entries.values_list("started_at", flat=True)[:1]
        workers.append(SOME_WORKER)
        amend(result, _return_value=codec.decode(run.result or "null"))
    elif status == Status.RUNNING:
        # An attempt's start is written with its outcome. Until then, the time it fell due stands in.
        work = Work.objects.using(database).filter(run=run).values_list("due_at", "worker").first()
        due_at, worker = work or (None, None)
        starts.append(max(due_at or result.enqueued_at, result.enqueued_at))
        workers.append(str(worker or SOME_WORKER))
    elif status == Status.FAILED and run.error and (run.status != RunStatus.FAILED or not errors):
        errors.append(run.error)

    return amend(
        result,
        status=status,
        started_at=min(starts, default=None),
        last_attempted_at=max(starts, default=None),
        finished_at=run.ended_at,
        errors=[task_error(error) for error in errors],
        worker_ids=workers,
    )


def _arguments(run: WorkflowRun) -> tuple[Any, Any]:
    if not run.input_is_plain:
        return codec.decode_call(run.input)
    plain = json.loads(run.input)
    return (plain, {}) if isinstance(plain, list) else ([], plain or {})
