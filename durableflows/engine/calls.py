"""The durable calls that workflow code makes, other than steps and children."""

import logging
import os
import uuid
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from datetime import datetime
from random import SystemRandom
from typing import Any, NoReturn, TypeVar, overload

from durableflows import codec
from durableflows.durations import Duration, seconds
from durableflows.engine.execution import FAILED_AT, Execution
from durableflows.engine.mail import Handler, WorkflowSignal, as_signal
from durableflows.engine.scope import ATTEMPT, EXECUTION, current_execution
from durableflows.engine.waits import Wait, Woke, wait
from durableflows.exceptions import InvalidValue, WaitTimeout
from durableflows.options import checked_tags, timestamp
from durableflows.statuses import EntryKind, EntryStatus, InboxKind
from durableflows.store import starts
from durableflows.store.records import Entry
from durableflows.text import as_django_time, checked_name, utc

T = TypeVar("T")


def enter_wait(
    execution: Execution, kind: EntryKind, name: str, timeout: Duration | None, arguments: str | None = None
) -> Entry:
    """The deadline is fixed on first entry, so changing a duration in the code moves no open wait."""
    length = None if timeout is None else max(seconds(timeout, f"The duration of {name}"), 0)
    entry = execution.enter(kind, name, arguments)
    if not entry.recorded:
        entry.wake_at = None if length is None else entry.started_at + length
        execution.save(entry)
    return entry


def timed_out(entry: Entry, message: str) -> WaitTimeout:
    error = WaitTimeout(message)
    vars(error)[FAILED_AT] = entry.position
    return error


def _sleep(execution: Execution, entry: Entry) -> None:
    if wait(execution, Wait("Sleeping", entry, entry.wake_at)) is Woke.DEADLINE:
        execution.close(entry, EntryStatus.SUCCEEDED)


def sleep(duration: Duration) -> None:
    """Waits without holding a thread or a connection."""
    execution = current_execution("sleep()")
    seconds(duration, "The duration of sleep")
    _sleep(execution, enter_wait(execution, EntryKind.TIMER, "sleep", duration))


def sleep_until(when: datetime) -> None:
    execution = current_execution("sleep_until()")
    if not isinstance(when, datetime) or when.year >= 9000:
        raise InvalidValue(f"sleep_until() takes a datetime before the year 9000; got {when!r}.", "when")
    entry = execution.enter(EntryKind.TIMER, "sleep")
    if not entry.recorded:
        entry.wake_at = max(timestamp(when), entry.started_at)
        execution.save(entry)
    _sleep(execution, entry)


@overload
def wait_for_signal(name: WorkflowSignal[T], timeout: Duration | None = None) -> T: ...
@overload
def wait_for_signal(name: str, timeout: Duration | None = None) -> Any: ...
def wait_for_signal(name: str | WorkflowSignal[Any], timeout: Duration | None = None) -> Any:
    """The payload of the oldest unread signal of this name. Raises WaitTimeout if none comes in time."""
    execution, signal = current_execution("wait_for_signal()"), as_signal(name)
    entry = enter_wait(execution, EntryKind.SIGNAL, signal.name, timeout)
    waiting = Wait(f"Waiting for signal {signal.name!r}", entry, entry.wake_at, signal=signal)
    if wait(execution, waiting) is Woke.DEADLINE:
        execution.close(entry, EntryStatus.TIMED_OUT)
    if entry.status == EntryStatus.TIMED_OUT:
        raise timed_out(entry, f"No signal {signal.name!r} came in time.")
    return execution.decoded(entry.outcome)


def condition(predicate: Callable[[], object], timeout: Duration | None = None) -> bool:
    """Waits until handlers have made the predicate true. False at the timeout."""
    execution = current_execution("condition()")
    entry = enter_wait(execution, EntryKind.CONDITION, "condition", timeout)
    names = " or ".join(repr(name) for kind, name in execution.handlers if kind != "query")
    reason = f"Waiting for signal {names} to meet a condition" if names else "Waiting for a condition"
    woke = wait(execution, Wait(reason, entry, entry.wake_at, predicate=predicate))
    if woke is not Woke.CLOSED:
        execution.close(entry, EntryStatus.SUCCEEDED if woke is Woke.READY else EntryStatus.TIMED_OUT)
    return entry.status == EntryStatus.SUCCEEDED


def on_signal(name: str | WorkflowSignal[T], fn: Callable[[T], object] | Callable[[], object]) -> None:
    signal = as_signal(name)
    current_execution("on_signal()").handlers[InboxKind.SIGNAL, signal.name] = Handler(signal, fn)


def on_ask(
    name: str | WorkflowSignal[T],
    fn: Callable[[T], object] | Callable[[], object],
    validate: Callable[[T], object] | None = None,
) -> None:
    """`fn` answers the ask. If `validate` raises, the asker gets that error and the run never sees the ask."""
    signal = as_signal(name)
    current_execution("on_ask()").handlers[InboxKind.ASK, signal.name] = Handler(signal, fn, validate)


def on_query(name: str, fn: Callable[..., object]) -> None:
    current_execution("on_query()").handlers["query", checked_name(name, "name")] = fn


def _recorded_value(name: str, make: Callable[[Entry], object]) -> Any:
    execution = current_execution(f"{name}()")
    entry = execution.enter(EntryKind.VALUE, name)
    if entry.ended_at is None:
        execution.close(entry, EntryStatus.SUCCEEDED, codec.encode(make(entry)))
    return execution.decoded(entry.outcome)


def now() -> datetime:
    """As timezone.now(), from the database's clock and the same on every replay."""
    return as_django_time(_recorded_value("now", lambda entry: utc(entry.started_at)))


def uuid4() -> uuid.UUID:
    value: uuid.UUID = _recorded_value("uuid4", lambda _: uuid.UUID(bytes=os.urandom(16), version=4))
    return value


def random() -> float:
    value: float = _recorded_value("random", lambda _: SystemRandom().random())
    return value


def patched(id: str, deprecated: bool = False) -> bool:  # noqa: A002
    """False in runs that passed this point under older code. One run always gets the same answer."""
    execution = current_execution("patched()")
    execution.require_running("patched()")
    if checked_name(id, "id") not in execution.patches:
        recorded = execution.next_recorded(EntryKind.PATCH, id)
        applies = recorded is None or (recorded.kind, recorded.name) == (EntryKind.PATCH, id)
        if applies and (entry := execution.enter(EntryKind.PATCH, id)).ended_at is None:
            execution.close(entry, EntryStatus.SUCCEEDED, '"deprecated"' if deprecated else '"applied"')
        execution.patches[id] = applies or deprecated
    return execution.patches[id]


def continue_as_new(*args: Any, **kwargs: Any) -> NoReturn:
    """Starts the function over with these arguments and an empty history, as the same run."""
    execution = current_execution("continue_as_new()")
    definition = execution.definition
    given = starts.encode_arguments(definition, args, kwargs)
    entry = execution.enter(EntryKind.CONTINUATION, "continue_as_new", given, definition.function)
    if entry.recorded:  # only a replay of an earlier history gets here
        execution.require_live()
    execution.close(entry, EntryStatus.SUCCEEDED)
    continuation = {"input": given, "history_start": entry.position + 1}
    execution.effects["continuation"] = continuation | (
        {"cancel_spent": True} if execution.cancel_raised else {}
    )
    execution.leave(execution.change(release={"state": "ready"}))


@dataclass(frozen=True)
class RunInfo:
    id: uuid.UUID
    key: str | None
    workflow: str
    queue: str
    parent_id: uuid.UUID | None
    database: str
    tags: dict[str, str]
    history_length: int  # so far: a sign for when to continue_as_new()


def current_run() -> RunInfo:
    attempt = ATTEMPT.get()
    execution = attempt.execution if attempt and attempt.execution else current_execution("current_run()")
    claim = execution.claim
    return RunInfo(
        id=uuid.UUID(claim.run),
        key=claim.key,
        workflow=claim.workflow,
        queue=claim.queue,
        parent_id=uuid.UUID(claim.parent) if claim.parent else None,
        database=execution.host.database,
        tags=dict(execution.tags),
        history_length=execution.history.position - claim.history_start,
    )


def set_tags(**tags: str | int | uuid.UUID) -> None:
    """Adds to the run's tags. It takes no position, so it can be added to code with runs open."""
    execution = current_execution("set_tags()")
    execution.tags = checked_tags(execution.tags | tags)
    if not execution.replaying:
        execution.effects["tags"] = execution.tags


class _ReplayAwareLogger(logging.LoggerAdapter[logging.Logger]):
    def isEnabledFor(self, level: int) -> bool:  # noqa: N802
        execution = EXECUTION.get()
        return super().isEnabledFor(level) and not (execution and execution.replaying)

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        return msg, kwargs


logger = _ReplayAwareLogger(logging.getLogger("durableflows.workflows"))
