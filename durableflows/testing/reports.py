"""The histories that a failing test prints."""

from collections.abc import Iterator

from django.db import transaction
from django.db.models import Case, When

from durableflows import codec
from durableflows.models import Schedule, WorkflowRun, WorkflowStep
from durableflows.registry import definitions
from durableflows.schedules.declaring import declarations
from durableflows.statuses import EntryKind, EntryStatus, RunStatus
from durableflows.store.rewinding import current_history

MAX_RUNS = 10
MAX_ENTRIES = 30
MAX_VALUE_LENGTH = 200


def histories(database: str) -> str:
    try:
        with transaction.atomic(database):
            return "\n".join(_all_runs(database))
    except Exception as error:  # as after a broken transaction; the test's own failure matters more
        return f"The histories cannot be read: {error}"


def _all_runs(database: str) -> Iterator[str]:
    runs = WorkflowRun.objects.using(database)
    urgency = Case(
        When(status=RunStatus.BLOCKED, then=0),
        When(status=RunStatus.FAILED, then=1),
        When(ended_at=None, then=2),
        default=3,
    )
    for run in runs.order_by(urgency, "pk")[:MAX_RUNS]:
        yield from _one_run(run)
    if (more := runs.count() - MAX_RUNS) > 0:
        yield f"... and {more:,} more runs"
    if declarations and not Schedule.objects.using(database).filter(declared=True).exists():
        yield "No @schedule fires in this test. flows.start_schedules() turns them on."


def _one_run(run: WorkflowRun) -> Iterator[str]:
    show = codec.show_plain if run.input_is_plain else codec.show_call
    known = definitions().get(run.workflow)
    arguments = _one_line(show(run.input, known.function if known else None, MAX_VALUE_LENGTH))
    outcome = _result(run.result) if run.result else f": {run.reason}" if run.reason else _error(run.error)
    yield f"{run.workflow}({arguments}), run {run.key or run.pk}, {run.status}{outcome}"
    entries = list(current_history(run).reverse()[:MAX_ENTRIES])[::-1]
    if entries and (earlier := entries[0].position - run.history_start):
        yield f"  ... {earlier:,} earlier entries"
    yield from map(_one_entry, entries)
    if run.error and run.status in (RunStatus.BLOCKED, RunStatus.FAILED):
        yield from (f"  | {line}" for line in codec.describe_error(run.error).traceback.splitlines())


def _one_entry(entry: WorkflowStep) -> str:
    call = ""
    if entry.arguments and entry.kind in (EntryKind.STEP, EntryKind.COMPENSATION, EntryKind.CHILD):
        known = definitions().get(entry.name)
        function = known.function if known else None
        shown = (
            entry.arguments if entry.digest else codec.show_call(entry.arguments, function, MAX_VALUE_LENGTH)
        )
        call = f"({_one_line(shown)})"
    attempts = f" after {entry.attempts} attempts" if entry.attempts > 1 else ""
    outcome = _result(entry.outcome) if entry.status == EntryStatus.SUCCEEDED else _error(entry.outcome)
    if entry.status == EntryStatus.RETRYING:
        failed = entry.run.failed_attempts.filter(position=entry.position).order_by("pk").last()
        outcome = _error(failed.error if failed else None)
    return f"  {entry.position:>3} {entry.kind} {entry.name}{call} {entry.status}{attempts}{outcome}"


def _one_line(text: str) -> str:
    return " ".join(line.strip() for line in text.splitlines())[:MAX_VALUE_LENGTH]


def _result(stored: str | None) -> str:
    return f" -> {_one_line(codec.show(stored, MAX_VALUE_LENGTH))}" if stored else ""


def _error(stored: str | None) -> str:
    error = codec.describe_error(stored) if stored else None
    return f": {error.type}: {_one_line(error.message)}" if error else ""
