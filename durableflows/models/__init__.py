from durableflows.models.audit import AuditEntry
from durableflows.models.history import FailedAttempt, WorkflowStep
from durableflows.models.inbox import InboxItem
from durableflows.models.outbox import MessageState, OutboxMessage, OutboxSubscription
from durableflows.models.runs import WorkflowRun
from durableflows.models.schedules import Schedule
from durableflows.models.work import Admission, Queue, Work, Worker

__all__ = [
    "Admission",
    "AuditEntry",
    "FailedAttempt",
    "InboxItem",
    "MessageState",
    "OutboxMessage",
    "OutboxSubscription",
    "Queue",
    "Schedule",
    "Work",
    "Worker",
    "WorkflowRun",
    "WorkflowStep",
]
