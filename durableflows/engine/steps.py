"""Calling a step from a workflow: replay, attempts, retries and the checkpoint."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from django.core.exceptions import ObjectDoesNotExist
from django.db import Error as DjangoDatabaseError

from durableflows import codec, retry, signals
from durableflows.engine import announcements, children
from durableflows.engine.atomic import run_atomically
from durableflows.engine.attempt import Attempt
from durableflows.engine.execution import Execution
from durableflows.engine.mail import replay_events
from durableflows.engine.scope import ATTEMPT, EXECUTION
from durableflows.engine.unwinding import Unwind
from durableflows.engine.waits import Wait, Woke, wait
from durableflows.exceptions import Cancelled, StepInterrupted
from durableflows.registry import Definition
from durableflows.statuses import EntryKind, EntryStatus, RunKind
from durableflows.store import wire
from durableflows.store.records import Entry

T = TypeVar("T")


def call_step(execution: Execution, step: Definition, arguments: str, kind: str = EntryKind.STEP) -> Entry:
    """Returns the step's entry once it is closed."""
    options = step.options
    entry = execution.enter(kind, step.name, arguments if options.record_args else None, step.function)
    shielded = kind == EntryKind.COMPENSATION
    while True:
        if entry.recorded:  # or else nothing follows it
            replay_events(execution)
        if entry.child is not None or entry.start is not None:
            entry.child_is_step = True
            children.await_child(execution, entry, shielded=shielded)
        if entry.ended_at is not None:
            return entry
        execution.require_live()
        if entry.status == EntryStatus.RUNNING and options.at_most_once:
            lost = StepInterrupted(
                f"The worker was lost during {step.name}, which may or may not have finished."
            )
            _record_failure(execution, Attempt(step, execution, entry), lost, entry.started_at)
        elif entry.status == EntryStatus.RETRYING and not _backoff_over(execution, entry, shielded=shielded):
            continue
        elif execution.cancel_reason is not None and execution.cancel_pending and not shielded:
            execution.raise_cancel(entry)
        elif execution.stop_wanted or execution.host.should_hand_back():
            execution.hand_back()
        elif options.needs_own_run and execution.definition.kind == RunKind.WORKFLOW:
            children.launch(execution, step, entry, arguments)
        else:
            _attempt(execution, Attempt(step, execution, entry, arguments))


def _backoff_over(execution: Execution, entry: Entry, *, shielded: bool) -> bool:
    reason = f"Waiting to try step {entry.name} again"
    waiting = Wait(reason, entry, entry.wake_at or 0, shielded=shielded)
    woke = wait(execution, waiting)
    # While this stack was kept warm, another worker may have made the attempt that it waited for.
    unchanged = (entry.status, entry.wake_at or 0) == (EntryStatus.RETRYING, waiting.deadline)
    return woke is Woke.DEADLINE and unchanged


def _attempt(execution: Execution, attempt: Attempt) -> None:
    step, entry = attempt.step, attempt.entry
    if step.options.at_most_once:
        entry.status = EntryStatus.RUNNING
        execution.save(entry)
    # What led to this step must be durable before it acts; an atomic step's commit can carry plain entries.
    if execution.unwritten or execution.effects:
        replies = execution.effects.get("consumed", ())
        if (
            not step.atomic
            or any(other.start or other.child for other in execution.unwritten.values())
            or any("answer" in reply for reply in replies)
        ):
            execution.flush()

    try:
        if step.atomic:
            work = partial(run_atomically, execution, attempt, execution.host.step_connection())
            outcome, ended_at, answer = _in_step(execution, attempt, work)
        else:
            outcome = _in_step(execution, attempt, attempt.perform)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        _failed(execution, attempt, error)
        return

    if step.atomic:
        entry.close(EntryStatus.SUCCEEDED, outcome, ended_at)
        execution.note_written(answer)
        return
    if execution.unwinding:  # a heartbeat found the claim lost
        raise Unwind
    entry.attempts += 1
    entry.heartbeat = entry.wake_at = None
    execution.close(entry, EntryStatus.SUCCEEDED, outcome)
    if execution.definition.kind == RunKind.WORKFLOW:  # a lone step's checkpoint goes with its ending
        execution.flush()


def _in_step(execution: Execution, attempt: Attempt, work: Callable[[], T]) -> T:
    hidden, entered = EXECUTION.set(None), ATTEMPT.set(attempt)
    try:
        options = attempt.step.options
        return (
            execution.host.run_timed(attempt, work)
            if options.timeout or options.heartbeat_timeout
            else work()
        )
    finally:
        ATTEMPT.reset(entered)
        EXECUTION.reset(hidden)


def _failed(execution: Execution, attempt: Attempt, error: BaseException) -> None:
    step, entry = attempt.step, attempt.entry
    execution.host.recover_connections(error)
    if execution.unwinding:
        raise Unwind
    if wire.is_claim_lost(error):
        execution.leave(None)
    if wire.is_already_recorded(error):
        execution.leave(execution.claim.handed_back())
    if isinstance(error, Cancelled) and execution.cancel_pending and entry.kind != EntryKind.COMPENSATION:
        execution.raise_cancel(entry)
    if not isinstance(error, Exception):  # so that replaying it cannot end the thread
        cause, error = error, RuntimeError(f"Step {step.name} raised {error!r}.")
        error.__cause__ = cause
    _record_failure(execution, attempt, error, execution.claim.time_of(attempt.began))


def _is_setback(attempt: Attempt, error: BaseException) -> bool:
    """Trouble with the database is not the step's fault, so it uses up no attempt."""
    if attempt.step.atomic:
        return wire.is_transient(error)
    if attempt.step.options.at_most_once and attempt.arguments_loaded:
        return False
    return isinstance(error, DjangoDatabaseError) and wire.needs_new_connection(error)


def _next_delay(attempt: Attempt, error: BaseException) -> float | None:
    step = attempt.step
    if step.options.at_most_once or (isinstance(error, ObjectDoesNotExist) and not attempt.arguments_loaded):
        return None
    policy = step.options.retry or (retry.ONCE if step.atomic else retry.STEP_DEFAULT)
    return policy.delay_after(error, attempt.entry.attempts)


def _record_failure(execution: Execution, attempt: Attempt, error: BaseException, started_at: float) -> None:
    """If a commit whose answer was lost did land, this write is refused and the run replays."""
    step, entry, now = attempt.step, attempt.entry, execution.claim.now()
    number, stored = entry.attempts + 1, codec.encode_error(error, step.function)
    setback = _is_setback(attempt, error)
    if setback:
        entry.setbacks += 1
        delay = retry.DATABASE_TROUBLE.delay_after(error, entry.setbacks)
    else:
        entry.attempts, entry.setbacks = number, 0
        delay = _next_delay(attempt, error)

    failure = {"position": entry.position, "number": number, "error": stored}
    execution.effects.setdefault("attempts", []).append(failure | {"started_at": started_at, "ended_at": now})
    if delay is None and not setback:
        entry.close(EntryStatus.FAILED, stored, now)
    else:
        entry.status, entry.wake_at = EntryStatus.RETRYING, now + (delay or 0)
        entry.setbacks = 0 if delay is None else entry.setbacks
    execution.save(entry)
    execution.flush()

    _announce_failure(execution, attempt, error, stored, number, delay, setback=setback)
    if setback and delay is None:
        execution.block_on(
            stored, f"Step {step.name} keeps meeting database trouble", "Resume the run once it is over."
        )


def _announce_failure(
    execution: Execution,
    attempt: Attempt,
    error: BaseException,
    stored: str,
    number: int,
    delay: float | None,
    *,
    setback: bool,
) -> None:
    claim, name = execution.claim, attempt.step.name
    announcements.log.warning(
        "%s: step %s %s; %s.%s",
        announcements.label(claim),
        name,
        f"met database trouble ({type(error).__name__})" if setback else f"failed on attempt {number}",
        "no attempt is left" if delay is None else f"trying again in {delay:.2g} s",
        "" if setback else f"\n{codec.describe_error(stored).traceback.rstrip()}",  # with its secrets hidden
        extra={"run_id": claim.run, "workflow": claim.workflow, "step": name},
    )
    if not setback:
        details: dict[str, Any] = {
            "step": name,
            "attempt": number,
            "error": error,
            "will_retry": delay is not None,
        }
        hidden = EXECUTION.set(None)  # receivers may use the ORM
        try:
            announcements.send(signals.step_failed, execution.host.database, [claim.run], **details)
        finally:
            EXECUTION.reset(hidden)
