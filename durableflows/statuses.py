"""The words stored in the kind, status and state columns."""

from enum import StrEnum

from django.db.models import TextChoices


class RunStatus(TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    PAUSED = "paused"
    BLOCKED = "blocked"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TERMINATED = "terminated"

    @property
    def ended(self) -> bool:
        return self in ENDED_STATUSES


ENDED_STATUSES = (RunStatus.SUCCEEDED, RunStatus.FAILED, RunStatus.CANCELLED, RunStatus.TERMINATED)
OPEN_STATUSES = tuple(status for status in RunStatus if not status.ended)


class RunKind(StrEnum):
    """The body of a run. Every kind but a workflow is a single step."""

    WORKFLOW = "workflow"
    STEP = "step"
    DELIVERY = "delivery"


class WorkState(StrEnum):
    READY = "ready"  # in the claim index
    HELD = "held"  # due, but behind other runs of its concurrency key
    RUNNING = "running"
    WAITING = "waiting"  # until `due_at`, a signal or its children
    PAUSED = "paused"
    BLOCKED = "blocked"
    SUSPECT = "suspect"  # was running in several crashes, so it next runs alone


class EntryKind(StrEnum):
    STEP = "step"  # with a child run when it is on another queue
    COMPENSATION = "compensation"
    CHILD = "child"  # a child workflow or a parallel step
    TIMER = "timer"
    SIGNAL = "signal"  # wait_for_signal()
    CONDITION = "condition"
    JOIN = "join"  # gather(), first() or a child's result()
    VALUE = "value"  # now(), uuid4() or random()
    PATCH = "patch"
    CONTINUATION = "continuation"
    # These three happen to a run, and follow the entry of the call that they arrived in.
    HANDLED = "handled"  # a signal, given to its on_signal() handler
    ASKED = "asked"
    CANCEL = "cancel"


EVENT_KINDS = (EntryKind.HANDLED, EntryKind.ASKED, EntryKind.CANCEL)


class EntryStatus(StrEnum):
    RUNNING = "running"  # recorded only for at_most_once steps and heartbeats
    WAITING = "waiting"
    RETRYING = "retrying"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    TERMINATED = "terminated"


class InboxKind(StrEnum):
    SIGNAL = "signal"
    ASK = "ask"
    CANCEL = "cancel"
    TERMINATE = "terminate"
    PAUSE = "pause"
    RESUME = "resume"
    EXPIRE = "expire"  # a step's queue_timeout
    CHILD = "child"  # a run that this one watches has ended
