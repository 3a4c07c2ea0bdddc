"""The one function through which a run waits, for whatever it waits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from durableflows.engine.execution import Execution
from durableflows.engine.mail import Mailbox, WorkflowSignal, call_handler, replay_events
from durableflows.statuses import EntryStatus, InboxKind
from durableflows.store import history
from durableflows.store.records import Entry
from durableflows.text import clock_time


class Woke(Enum):
    CLOSED = auto()  # the entry has its outcome; with no entry, the history goes on
    READY = auto()  # the predicate holds, or enough children have ended
    DEADLINE = auto()


@dataclass
class Wait:
    reason: str
    entry: Entry | None
    deadline: float | None = None
    signal: WorkflowSignal[Any] | None = None
    predicate: Callable[[], object] | None = None
    children: Sequence[Entry] = ()
    endings_needed: int = 0
    shielded: bool = False  # deaf to signals and to a cancel


def refresh_children(execution: Execution, children: Sequence[Entry]) -> int:
    """Reads the outcomes of those that have ended. Returns how many endings the run had been sent by then."""
    still_open = {child.position: child for child in children if child.ended_at is None}
    while still_open:
        page = history.closed_among(execution.host.reader, execution.claim.run, still_open)
        for stored in page.entries:
            still_open.pop(stored.position).refresh(stored)
        if not page.more:
            return page.children_ended or 0
    return 0


def wait(execution: Execution, waiting: Wait) -> Woke:
    entry = waiting.entry
    while True:
        replay_events(execution)
        at_end = execution.history.peek() is None
        if not at_end if entry is None else entry.ended_at is not None and entry.child is None:
            return Woke.CLOSED
        if entry is None or entry.ended_at is None:
            execution.require_live()
        now = execution.claim.now()  # read first: whatever was sent by now is seen below

        endings, wake_at_children = 0, None
        if waiting.children:
            if any(child.start is not None for child in waiting.children):
                execution.flush()
            endings = refresh_children(execution, waiting.children)
            missing = waiting.endings_needed - sum(child.ended_at is not None for child in waiting.children)
            wake_at_children = endings + missing if missing > 0 else None
        children_done = bool(waiting.children) and wake_at_children is None

        if at_end and not waiting.shielded and not execution.host.read_only:
            if steps_left := _heed_cancel(execution, waiting, children_done=children_done):
                children_done, wake_at_children = False, endings + steps_left
            if not children_done and (woke := _read_mail(execution, waiting)):
                return woke
        if children_done:
            return Woke.READY
        if waiting.deadline is not None and now >= waiting.deadline:
            return Woke.DEADLINE
        until = "" if waiting.deadline is None else f" until {clock_time(waiting.deadline)}"
        execution.suspend(f"{waiting.reason}{until}.", entry, waiting.deadline, wake_at_children)


def _heed_cancel(execution: Execution, waiting: Wait, *, children_done: bool) -> int:
    """Raises a pending cancel, or returns the number of steps that must end first."""
    child_cancelled = any(child.status == EntryStatus.CANCELLED for child in waiting.children)
    if child_cancelled and execution.cancel_reason is None:
        execution.poll_steering()  # the child's cancel may have come through this run
    if not execution.cancel_pending or (children_done and not child_cancelled):
        return 0
    # As with a step in this thread, clean-up must not overtake one that is still running elsewhere.
    steps_left = sum(child.child_is_step and child.ended_at is None for child in waiting.children)
    if not steps_left:
        execution.raise_cancel(waiting.entry)
    execution.effects["cancel"] = execution.cancel_reason
    return steps_left


def _read_mail(execution: Execution, waiting: Wait) -> Woke | None:
    """Letters from before the wait are all handled; later ones only until it is over."""
    entry, signal, predicate = waiting.entry, waiting.signal, waiting.predicate
    mailbox = execution.mailbox = execution.mailbox or Mailbox(execution)
    mailbox.expect(signal.name if signal else None)
    while True:
        letter = mailbox.peek()
        if letter is not None and waiting.deadline is not None and letter.sent_at > waiting.deadline:
            letter = None
        came_before = letter is not None and entry is not None and letter.sent_at <= entry.started_at
        if predicate is not None and not came_before and call_handler(execution, predicate):
            return Woke.READY
        if letter is None:
            if entry is not None and not entry.recorded and waiting.deadline == entry.started_at:
                entry.found_no = mailbox.signals
            return None
        if signal is None or entry is None or (letter.kind, letter.name) != (InboxKind.SIGNAL, signal.name):
            mailbox.handle()
        elif mailbox.consume(entry, signal):
            return Woke.CLOSED
