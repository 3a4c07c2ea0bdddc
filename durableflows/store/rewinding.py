"""Retry and fork: the two ways back to an earlier point of a history."""

from itertools import islice
from uuid import UUID

from django.db import transaction
from django.db.models import F, Q, QuerySet

from durableflows import codec
from durableflows.exceptions import Refused
from durableflows.models import InboxItem, WorkflowRun, WorkflowStep
from durableflows.statuses import EVENT_KINDS, EntryKind, EntryStatus, InboxKind, RunKind, RunStatus
from durableflows.store import starts
from durableflows.store.records import ERASED_INPUT
from durableflows.store.sessions import DjangoSession
from durableflows.text import suggestion

_ACTS = (EntryKind.STEP, EntryKind.COMPENSATION, EntryKind.CHILD, EntryKind.CANCEL)


def current_history(run: WorkflowRun) -> QuerySet[WorkflowStep]:
    entries = WorkflowStep.objects.using(run._state.db).filter(run=run, position__gte=run.history_start)
    return entries.order_by("position")


def _locked_if_ended(database: str, run: UUID) -> WorkflowRun | None:
    """An open run is left unlocked: its worker writes that row."""
    row = WorkflowRun.objects.using(database).filter(pk=run)
    return row.select_for_update(no_key=True).filter(ended_at__isnull=False).first() or row.first()


def retry(database: str, run_id: UUID) -> None:
    with transaction.atomic(database):
        failed = _locked_if_ended(database, run_id)
        if failed is None or failed.status != RunStatus.FAILED:
            raise Refused(f"Run {run_id} is neither failed nor blocked, so there is nothing to retry.")
        _retry(database, failed)


def _what_failed(run: WorkflowRun) -> tuple[int | None, set[int]]:
    """The position where the workflow first met its failure, and those of the failed children it joined there."""
    joins = current_history(run).filter(kind=EntryKind.JOIN, outcome__isnull=False)
    outcomes = joins.values_list("position", "outcome")

    def failed_in(outcome: str | None) -> set[int]:
        return set(codec.decode(outcome or "").get("failed", ()))

    last = None if run.failed_position is None else outcomes.filter(position=run.failed_position).first()
    if last is None or not (children := failed_in(last[1])):
        return run.failed_position, set()
    return next(position for position, outcome in outcomes if failed_in(outcome) & children), children


def act_after_failure(run: WorkflowRun) -> WorkflowStep | None:
    """The first thing that a failed run went on to do. If there is one, it cannot be retried."""
    position, _ = _what_failed(run)
    return _act_after(run, position)


def _act_after(run: WorkflowRun, position: int | None) -> WorkflowStep | None:
    history = current_history(run).only("position", "kind", "name")
    if position is None:
        return history.filter(kind=EntryKind.COMPENSATION).first()
    return history.filter(position__gt=position, kind__in=_ACTS).first()


def _retry(database: str, run: WorkflowRun) -> None:
    position, failed_children = _what_failed(run)
    if acted := _act_after(run, position):
        raise Refused(
            f"Run {run} went on to {acted.kind} {acted.name} after it failed, so it cannot continue from there. "
            "Fork it from an earlier step, or start a new run."
        )

    history = current_history(run)
    cut_short = Q(status=EntryStatus.WAITING) | Q(status=EntryStatus.CANCELLED, ended_at__gte=run.ended_at)
    # A join on `child` would hide the entries whose run has been deleted.
    own_children = WorkflowRun.objects.using(database).filter(parent=run, detached=False)
    reopening = Q(cut_short, child__in=own_children)
    if position is not None and (failed := history.filter(position=position).first()):
        reopening |= Q(position__in=[position, *failed_children], child__isnull=False)
        kept = position + 1 if failed.child_id else position
        history.filter(position__gte=kept).delete()
        consumed = InboxItem.objects.using(database).filter(
            run=run, kind__in=(InboxKind.SIGNAL, InboxKind.ASK)
        )
        consumed.filter(position__gte=kept, error=None).update(position=None)

    session = DjangoSession(database)
    session.call("reopen", {"run": str(run.pk)})
    for entry in history.filter(reopening):
        _retry_child(database, entry)
        history.filter(pk=entry.pk).update(status=EntryStatus.WAITING, outcome=None, ended_at=None)
        session.call("watch", {"run": str(entry.child_id)})


def _retry_child(database: str, entry: WorkflowStep) -> None:
    child = _locked_if_ended(database, entry.child_id) if entry.child_id else None
    if child is None:
        raise Refused(
            f"The run of {entry.name} has been deleted. Fork from position {entry.position} instead."
        )
    if child.status == RunStatus.FAILED:
        _retry(database, child)
    elif child.status in (RunStatus.CANCELLED, RunStatus.TERMINATED) and child.kind == RunKind.STEP:
        current_history(child).exclude(kind=EntryKind.STEP, status=EntryStatus.SUCCEEDED).delete()
        DjangoSession(database).call("reopen", {"run": str(child.pk)})
    elif child.status != RunStatus.SUCCEEDED and entry.status != EntryStatus.FAILED:
        state = child.status if child.ended_at else "still being cancelled"
        raise Refused(
            f"Child {child} is {state}, so it cannot go on. Fork from position {entry.position} instead."
        )


def _fork_point(run: WorkflowRun, from_step: int | str) -> int:
    calls = current_history(run).exclude(kind__in=EVENT_KINDS)
    if isinstance(from_step, int):
        found = calls.filter(position=from_step).first() if abs(from_step) < 2**31 else None
    else:
        found = calls.filter(name=from_step).first() or calls.filter(name__endswith=f".{from_step}").first()
    if found is None:
        names = calls.order_by().values_list("name", flat=True).distinct()
        raise Refused(f"Run {run} has no step {from_step!r} to fork from. {suggestion(from_step, names)}")
    return found.position


def fork(database: str, run: WorkflowRun, from_step: int | str, key: str | None) -> str:
    if run.kind == RunKind.DELIVERY:
        raise Refused("An outbox delivery cannot be forked. Retry it, or publish the message again.")
    if run.input == ERASED_INPUT and not run.input_is_plain:
        raise Refused(f"Run {run} has record_args=False, so its arguments are gone. Start the step again.")
    session = DjangoSession(database)
    with transaction.atomic(database):
        kept = current_history(run).filter(position__lt=_fork_point(run, from_step))
        request = {
            "workflow": run.workflow,
            "kind": run.kind,
            "inputs": [[run.input, run.subjects] if run.subjects else [run.input]],
            "plain": run.input_is_plain,
            "key": key,
            "queue": run.queue,
            "priority": run.priority,
            "concurrency_key": run.concurrency_key,
            "options": {
                name: value
                for name, value in (run.options or {}).items()
                if name not in ("caller", "debounced")
            },
            "timeout": (run.options or {}).get("timeout"),
            "context": run.context,
            "tags": run.tags,
        }
        (new,), _ = starts.start(
            session, {name: value for name, value in request.items() if value or name == "queue"}
        )
        runs = WorkflowRun.objects.using(database)
        runs.filter(pk=new).update(
            forked_from=run, history_start=run.history_start, revision=F("revision") + 1
        )

        entries = kept.iterator(chunk_size=500)
        while batch := list(islice(entries, 500)):
            for entry in batch:
                entry.pk, entry.run_id = None, new
            WorkflowStep.objects.using(database).bulk_create(batch)
            for entry in batch:
                if entry.child_id and entry.ended_at is None:
                    session.call("watch", {"run": str(entry.child_id)})
    return new
