"""Child workflows and steps that run elsewhere: starting them and waiting for them."""

from collections.abc import Sequence
from typing import Any

from durableflows import codec
from durableflows.durations import Duration
from durableflows.engine.attempt import idempotency_key
from durableflows.engine.calls import enter_wait, timed_out
from durableflows.engine.execution import Execution
from durableflows.engine.mail import replay_events
from durableflows.engine.waits import Wait, Woke, refresh_children, wait
from durableflows.exceptions import UsageError
from durableflows.registry import Definition
from durableflows.statuses import EntryKind, EntryStatus, RunKind
from durableflows.store import starts
from durableflows.store.records import Entry, Json


def child_request(execution: Execution, child: Definition, position: int, arguments: str) -> Json:
    claim, options = execution.claim, child.options
    if options.database not in (None, execution.host.database):
        raise UsageError(
            f"A child runs in its parent's database. Start {child.name} from a plain step instead."
        )
    rows = starts.subjects_in(arguments) if child.kind == RunKind.WORKFLOW else None
    given = [arguments, rows] if rows else [arguments]
    request: Json = starts.start_request(child, [given], claim.context) | {"parent": claim.run}
    if tags := execution.tags | dict(options.tags or {}):
        request["tags"] = tags
    if options.priority is None:
        request["priority"] = claim.priority
    if child.kind != RunKind.WORKFLOW:
        request["queue"] = options.queue or claim.queue
        key = idempotency_key(claim.run, position, child.name, arguments if options.record_args else None)
        caller = {"idempotency_key": key, "workflow": claim.workflow, "key": claim.key, "position": position}
        request["options"] = request.get("options", {}) | {"caller": caller}
    return request


def launch(execution: Execution, child: Definition, entry: Entry, arguments: str) -> None:
    """The child starts in the commit that records its entry."""
    if child.options.key is not None:
        execution.block(
            UsageError(f"A key names a run of its own. Call {child.name}.using(key=...).start().")
        )
    try:
        entry.start = child_request(execution, child, entry.position, arguments)
    except Exception as error:
        execution.block(error)  # the position is taken, so the workflow must not catch this and go on
    if entry.kind == EntryKind.COMPENSATION:
        entry.start["detached"] = True  # a cancel must not stop an undo
    entry.status, entry.wake_at = EntryStatus.WAITING, None
    execution.save(entry, len(arguments))


def _enter(execution: Execution, child: Definition, arguments: str) -> Entry:
    entry = execution.enter(
        EntryKind.CHILD, child.name, arguments if child.options.record_args else None, child.function
    )
    entry.child_is_step = child.kind != RunKind.WORKFLOW and not child.options.detached
    if not entry.recorded:
        if execution.cancel_pending:
            execution.raise_cancel(entry)
        launch(execution, child, entry, arguments)
    return entry


def start_child(execution: Execution, child: Definition, arguments: str) -> Entry:
    entry = _enter(execution, child, arguments)
    replay_events(execution)
    return entry


def watch(execution: Execution, run: str) -> Entry:
    """An entry that takes the outcome of a run that exists already."""
    entry = execution.enter(EntryKind.CHILD, "watch")
    if not entry.recorded:
        entry.child = run
        execution.save(entry)
        execution.flush()
    return entry


def call_child(execution: Execution, child: Definition, arguments: str) -> Any:
    entry = _enter(execution, child, arguments)
    await_child(execution, entry)
    return execution.outcome_of(entry)


def await_child(execution: Execution, entry: Entry, *, shielded: bool = False) -> None:
    reason = f"Waiting for {'step' if entry.child_is_step else 'child'} {entry.name}"
    wait(execution, Wait(reason, entry, children=[entry], endings_needed=1, shielded=shielded))


def _join(execution: Execution, name: str, children: Sequence[Entry], timeout: Duration | None) -> Entry:
    """Waits for all of the children, or for one if `name` is "first"."""
    positions = codec.encode_call([child.position for child in children], {})
    entry = enter_wait(execution, EntryKind.JOIN, name, timeout, positions)
    children = list(dict.fromkeys(children))  # one that is listed twice still ends only once
    reason = f"Waiting for {children[0].name}" + (
        f" and {len(children) - 1:,} more" if len(children) > 1 else ""
    )
    needed = 1 if name == "first" else len(children)
    woke = wait(execution, Wait(reason, entry, entry.wake_at, children=children, endings_needed=needed))
    if woke is Woke.DEADLINE:
        execution.close(entry, EntryStatus.TIMED_OUT)
    elif woke is Woke.READY:
        ended = [child for child in children if child.ended_at is not None]
        if name == "first":
            outcome: Json = {"first": min(ended, key=lambda child: child.ended_at or 0).position}
        else:  # for a retry to find
            outcome = {"failed": [child.position for child in ended if child.status != EntryStatus.SUCCEEDED]}
        execution.close(entry, EntryStatus.SUCCEEDED, codec.encode(outcome))
    elif name != "first" and entry.status == EntryStatus.SUCCEEDED:
        refresh_children(execution, children)  # they may have been read before they ended
    if entry.status == EntryStatus.TIMED_OUT:
        raise timed_out(entry, f"{reason} took too long.")
    return entry


def gather(
    execution: Execution,
    children: Sequence[Entry],
    *,
    return_exceptions: bool = False,
    timeout: Duration | None = None,
    name: str = "gather",
) -> list[Any]:
    if not children:
        return []
    position = _join(execution, name, children, timeout).position
    return [
        execution.failure_of(child, position)
        if return_exceptions and child.status != EntryStatus.SUCCEEDED
        else execution.outcome_of(child, position)
        for child in children
    ]


def first(execution: Execution, children: Sequence[Entry], timeout: Duration | None) -> int:
    """The index of the child that ended first."""
    winner = execution.decoded(_join(execution, "first", children, timeout).outcome)["first"]
    return [child.position for child in children].index(winner)


def map_step(execution: Execution, step: Definition, calls: Sequence[str], limit: int | None) -> list[Any]:
    """The waits that keep to the limit decide nothing, so they take no position."""
    started: list[Entry] = []
    running: list[Entry] = []
    for arguments in calls:
        if limit is not None and len(running) >= limit:
            running = [child for child in running if child.ended_at is None]
        if limit is not None and len(running) >= limit and execution.history.peek() is None:
            reason = f"Waiting for {step.name}, with {len(started):,} of {len(calls):,} started"
            needed = len(running) - limit + 1
            wait(execution, Wait(reason, None, children=running, endings_needed=needed))
        if execution.cancel_pending and running:  # nothing more starts, and what is running ends first
            wait(
                execution, Wait(f"Stopping {step.name}", None, children=running, endings_needed=len(running))
            )
        started.append(start_child(execution, step, arguments))
        running.append(started[-1])
    return gather(execution, started)
