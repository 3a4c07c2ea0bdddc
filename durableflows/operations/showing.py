"""Runs and histories as JSON data. Secrets are hidden, and no missing code or damaged value raises.

Values are plain JSON, or with `as_text` exact Python literals for people to read. Times are ISO 8601 in UTC.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

from django.db.models import Case, F, Func, IntegerField, TextField, Value, When, Window
from django.db.models.functions import RowNumber
from django.db.models.lookups import GreaterThan
from django.views.decorators.debug import sensitive_variables

from durableflows import codec
from durableflows.client.explaining import explain
from durableflows.codec.hiding import HIDDEN, is_secret_name, named_arguments
from durableflows.codec.plain import flatten
from durableflows.codec.showing import UNREADABLE
from durableflows.exceptions import InvalidValue
from durableflows.models import FailedAttempt, InboxItem, Worker, WorkflowRun, WorkflowStep
from durableflows.operations.health import Health
from durableflows.options import timestamp
from durableflows.registry import definitions
from durableflows.statuses import EntryKind, EntryStatus, InboxKind
from durableflows.store.records import Json
from durableflows.text import utc

ATTEMPTS_SHOWN = 10  # the latest, of each entry
SIGNALS_SHOWN = 50
# A longer value is left out of a page, unless that page has a single entry.
LONGEST_IN_PAGE = 50_000
TOO_LARGE = "<too large for a list: open this entry alone>"
_CALLS = (EntryKind.STEP, EntryKind.COMPENSATION, EntryKind.CHILD)


def iso(when: datetime | None) -> str | None:
    return None if when is None else utc(timestamp(when)).isoformat()


def describe_runs(database: str, runs: Sequence[WorkflowRun]) -> list[Json]:
    """A line of a list for each run. Reads none of the columns that find_runs() defers."""
    reasons = explain(database, runs)
    return [
        {
            "id": str(run.pk),
            "key": run.key,
            "workflow": run.workflow,
            "kind": run.kind,
            "status": run.status,
            "reason": reasons[run.pk],
            "queue": run.queue,
            "priority": run.priority,
            "tags": {name: HIDDEN if is_secret_name(name) else tag for name, tag in (run.tags or {}).items()},
            "parent": run.parent_id and str(run.parent_id),
            "created_at": iso(run.created_at),
            "ended_at": iso(run.ended_at),
        }
        for run in runs
    ]


def describe_run(run: WorkflowRun, *, as_text: bool = False) -> Json:
    """The line of a list, with the run's values and its latest signals."""
    database = run._state.db or "default"
    if deferred := run.get_deferred_fields():
        run.refresh_from_db(fields=list(deferred))
    show_input = _plain_call if run.input_is_plain else _call
    return describe_runs(database, [run])[0] | {
        "known": run.workflow in definitions(),
        "concurrency_key": run.concurrency_key,
        "forked_from": run.forked_from_id and str(run.forked_from_id),
        "history_start": run.history_start,
        "failed_position": run.failed_position,
        "input": show_input(run.input, _function(run.workflow), as_text),
        "result": describe_value(run.result, as_text=as_text),
        "error": describe_error(run.error),
        "signals": _signals(database, run, as_text),
    }


def describe_history(
    run: WorkflowRun, *, start: int | None = None, limit: int = 100, as_text: bool = False
) -> Json:
    """`entries` from position `start` on, and the `next` page's start, if any. In two queries.

    The default start is where the run last continued as new.
    """
    database, longest = run._state.db, LONGEST_IN_PAGE if limit > 1 else None
    values = ("arguments", "outcome", "heartbeat")
    rows = list(
        WorkflowStep.objects.using(database)
        .filter(run=run, position__gte=run.history_start if start is None else start)
        .defer(*values)
        .annotate(**{f"short_{column}": _within(column, longest) for column in values})
        .order_by("position")[: limit + 1]
    )
    page = rows[:limit]
    attempts = defaultdict(list)
    for attempt in (
        FailedAttempt.objects.using(database)
        .filter(run=run, position__range=(page[0].position, page[-1].position) if page else (0, -1))
        .defer("error")
        .annotate(short_error=_within("error", longest))
        .alias(recency=Window(RowNumber(), partition_by="position", order_by="-started_at"))
        .filter(recency__lte=ATTEMPTS_SHOWN)
        .order_by("started_at")
    ):
        attempts[attempt.position].append(
            {
                "number": attempt.number,
                "error": describe_error(attempt.short_error),
                "started_at": iso(attempt.started_at),
                "ended_at": iso(attempt.ended_at),
            }
        )
    return {
        "entries": [_entry(run, row, attempts[row.position], as_text) for row in page],
        "next": rows[limit].position if len(rows) > limit else None,
    }


def describe_health(state: Health) -> Json:
    return {
        "ok": not state.problems,
        "problems": [asdict(problem) for problem in state.problems],
        "blocked": asdict(state.blocked),
        "queues": [asdict(queue) for queue in state.queues],
        "workers": [describe_worker(worker) for worker in state.workers],
    }


def describe_worker(worker: Worker) -> Json:
    return {
        "id": str(worker.pk),
        "host": worker.host,
        "pid": worker.pid,
        "threads": worker.threads,
        "queues": worker.queues,
        "version": worker.version,
        "stopping": worker.stopping,
        "started_at": iso(worker.started_at),
    }


def describe_value(text: str | None, *, as_text: bool = False) -> Any:
    if text is None or text == TOO_LARGE:
        return text
    return codec.show(text) if as_text else codec.stored_to_plain(text)


def describe_error(text: str | None) -> Json | None:
    if text == TOO_LARGE:
        return {"type": "Error", "message": text, "traceback": ""}
    return asdict(codec.describe_error(text)) if text else None


def _within(column: str, longest: int | None) -> Any:
    if longest is None:
        return F(column)
    size = Func(column, function="octet_length", output_field=IntegerField())  # known without unpacking it
    return Case(When(GreaterThan(size, longest), Value(TOO_LARGE)), default=column, output_field=TextField())


def _entry(run: WorkflowRun, row: Any, failed_attempts: list[Json], as_text: bool) -> Json:
    arguments = row.short_arguments
    if arguments not in (None, TOO_LARGE) and row.digest is None:  # with a digest, it is a preview already
        if row.kind == EntryKind.CONTINUATION:
            arguments = _call(arguments, _function(run.workflow), as_text)
        else:
            arguments = _call(arguments, _function(row.name) if row.kind in _CALLS else None, as_text)
    succeeded = row.status == EntryStatus.SUCCEEDED
    return {
        "position": row.position,
        "kind": row.kind,
        "name": row.name,
        "status": row.status,
        "arguments": arguments,
        "result": describe_value(row.short_outcome, as_text=as_text) if succeeded else None,
        "error": None if succeeded else describe_error(row.short_outcome),
        "heartbeat": describe_value(row.short_heartbeat, as_text=as_text),
        "attempts": row.attempts,
        "failed_attempts": failed_attempts,
        "child": row.child_id and str(row.child_id),
        "started_at": iso(row.started_at),
        "wake_at": iso(row.wake_at),
        "ended_at": iso(row.ended_at),
        "seconds": row.ended_at and timestamp(row.ended_at) - timestamp(row.started_at),
    }


def _signals(database: str, run: WorkflowRun, as_text: bool) -> list[Json]:
    latest = (
        InboxItem.objects.using(database)
        .filter(run=run, kind__in=(InboxKind.SIGNAL, InboxKind.ASK))
        .defer("payload", "answer")
        .annotate(short_payload=_within("payload", LONGEST_IN_PAGE))
        .order_by("-position", "-pk")[:SIGNALS_SHOWN]  # unread ones first
    )
    return [
        {
            "kind": item.kind,
            "name": item.name,
            "payload": _plain_call(item.short_payload, None, as_text)
            if item.payload_is_plain and item.short_payload != TOO_LARGE
            else describe_value(item.short_payload, as_text=as_text),
            "sent_at": iso(item.sent_at),
            "position": item.position,  # null while it is unread
            "error": describe_error(item.error),
        }
        for item in sorted(latest, key=lambda item: item.pk)
    ]


@sensitive_variables("args")
def _unknown_function(*args: Any, **kwargs: Any) -> None:
    """Without the code, nothing tells which positional argument is a password."""


def _function(name: str) -> Callable[..., Any] | None:
    if definition := definitions().get(name):
        return definition.function
    return None if " " in name else _unknown_function  # the engine's own steps, such as "send signal"


def _call(text: str, function: Callable[..., Any] | None, as_text: bool) -> Any:
    return codec.show_call(text, function) if as_text else codec.call_to_plain(text, function)


def _plain_call(text: str, function: Callable[..., Any] | None, as_text: bool) -> Any:
    """With no function, the JSON is a value."""
    if as_text:
        return codec.show_plain(text, function)
    try:
        plain = codec.parse_plain(text)
    except InvalidValue:
        return UNREADABLE
    if function and isinstance(plain, dict):
        plain = dict(named_arguments((), plain, function, redact=True))
    elif function and isinstance(plain, list):
        plain = [value for _, value in named_arguments(plain, {}, function, redact=True)]
    return flatten(plain, redact=True)
