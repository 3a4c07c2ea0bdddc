from durableflows.models.history import FailedAttempt, WorkflowStep
from durableflows.models.inbox import InboxItem
from durableflows.models.runs import WorkflowRun
from durableflows.models.work import Admission, Queue, Work, Worker

__all__ = [
    "Admission",
    "FailedAttempt",
    "InboxItem",
    "Queue",
    "Work",
    "Worker",
    "WorkflowRun",
    "WorkflowStep",
]
