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
from durableflows.models.outbox import *  # noqa: F403
from durableflows.models.schedules import *  # noqa: F403
from durableflows.models.audit import *  # noqa: F403
