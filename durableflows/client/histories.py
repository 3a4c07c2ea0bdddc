"""A run's history and progress, as callers read them."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any
from uuid import UUID

from django.db.models import Count, Q

from durableflows import codec
from durableflows.models import FailedAttempt, WorkflowRun, WorkflowStep
from durableflows.statuses import EntryKind, EntryStatus, RunStatus
from durableflows.store.rewinding import current_history


class HistoryEntry:
    """Values are decoded when first read, and a model instance in one is a reference with a `pk`."""

    def __init__(self, row: WorkflowStep, failed_attempts: list[FailedAttempt]) -> None:
        self.row = row
        self.position: int = row.position
        self.kind = EntryKind(row.kind)
        self.name: str = row.name
        self.status = EntryStatus(row.status)
        self.attempts: int = row.attempts
        self.child_id: UUID | None = row.child_id
        self.started_at: datetime = row.started_at
        self.ended_at: datetime | None = row.ended_at
        self._failed_attempts = failed_attempts

    def __repr__(self) -> str:
        return f"<{self.position}: {self.kind} {self.name} {self.status}>"

    @cached_property
    def _call(self) -> tuple[Any, Any]:
        recorded = self.row.arguments is not None and self.row.digest is None
        return codec.decode_call(self.row.arguments or "") if recorded else (None, None)

    @property
    def args(self) -> list[Any] | None:
        """None if they were not recorded, or only as a digest."""
        return self._call[0]  # type: ignore[no-any-return]

    @property
    def kwargs(self) -> dict[str, Any] | None:
        return self._call[1]  # type: ignore[no-any-return]

    @property
    def result(self) -> Any:
        return (
            codec.decode(self.row.outcome)
            if self.row.outcome and self.status == EntryStatus.SUCCEEDED
            else None
        )

    @property
    def error(self) -> BaseException | None:
        failed = self.row.outcome and self.status != EntryStatus.SUCCEEDED
        return codec.decode_error(self.row.outcome or "") if failed else None

    @property
    def attempt_errors(self) -> list[BaseException]:
        """The error of each failed attempt, oldest first."""
        return [codec.decode_error(attempt.error) for attempt in self._failed_attempts]


class RunHistory(list[HistoryEntry]):
    """The entries since the run started or last continued as new."""

    def __init__(self, run: WorkflowRun) -> None:
        self.run = run
        attempts = defaultdict(list)
        failed = FailedAttempt.objects.using(run._state.db).filter(run=run, position__gte=run.history_start)
        for attempt in failed.order_by("pk"):
            attempts[attempt.position].append(attempt)
        super().__init__(HistoryEntry(row, attempts.get(row.position, [])) for row in current_history(run))


@dataclass(frozen=True)
class Progress:
    steps_done: int
    children: dict[RunStatus, int]
    last_heartbeat: Any


def progress_of(run: WorkflowRun) -> Progress:
    database, history = run._state.db, current_history(run).order_by()
    done = history.filter(kind__in=(EntryKind.STEP, EntryKind.COMPENSATION), status=EntryStatus.SUCCEEDED)
    children = (
        WorkflowRun.objects.using(database).filter(parent=run).values_list("status").annotate(Count("pk"))
    )
    remote = list(
        history.filter(kind=EntryKind.STEP, ended_at=None, child__isnull=False).values_list("child")
    )
    beating = WorkflowStep.objects.using(database).filter(
        Q(run=run, position__gte=run.history_start) | Q(run__in=[child for (child,) in remote]),
        heartbeat__isnull=False,
    )
    heartbeat = beating.order_by("-started_at").values_list("heartbeat", flat=True).first()
    return Progress(
        steps_done=done.count(),
        children={RunStatus(status): count for status, count in children},
        last_heartbeat=codec.decode(heartbeat) if heartbeat else None,
    )
