"""Every name that `durableflows` exports."""

from durableflows.client.handles import Handle, aget_handle, get_handle
from durableflows.client.histories import HistoryEntry, Progress, RunHistory
from durableflows.client.housekeeping import (
    apause_queue,
    apurge,
    aresume_queue,
    pause_queue,
    purge,
    resume_queue,
)
from durableflows.client.joining import first, gather
from durableflows.client.sending import asend_signal, send_signal
from durableflows.codec import register_type
from durableflows.decorators import Step, Workflow, atomic_step, step, workflow
from durableflows.engine.attempt import StepInfo, current_step, heartbeat
from durableflows.engine.calls import (
    RunInfo,
    condition,
    continue_as_new,
    current_run,
    logger,
    now,
    on_ask,
    on_query,
    on_signal,
    patched,
    random,
    set_tags,
    sleep,
    sleep_until,
    uuid4,
    wait_for_signal,
)
from durableflows.engine.mail import WorkflowSignal
from durableflows.engine.saga import Saga
from durableflows.exceptions import (
    Cancelled,
    DurableFlowsError,
    InvalidArguments,
    InvalidValue,
    KeyConflict,
    NonRetryableError,
    RecordedError,
    Refused,
    ReplayError,
    RetryAfter,
    RunEnded,
    RunFailed,
    RunNotFound,
    StepInterrupted,
    StepTimeout,
    UndecodableValue,
    UnknownQuery,
    UnknownWorkflow,
    UnsupportedValue,
    UsageError,
    ValueTooLarge,
    WaitTimeout,
)
from durableflows.retry import Retry
from durableflows.signals import run_blocked, run_ended, step_failed
from durableflows.statuses import RunStatus

__all__ = [
    "Cancelled",
    "DurableFlowsError",
    "Handle",
    "HistoryEntry",
    "InvalidArguments",
    "InvalidValue",
    "KeyConflict",
    "NonRetryableError",
    "Progress",
    "RecordedError",
    "Refused",
    "ReplayError",
    "Retry",
    "RetryAfter",
    "RunEnded",
    "RunFailed",
    "RunHistory",
    "RunInfo",
    "RunNotFound",
    "RunStatus",
    "Saga",
    "Step",
    "StepInfo",
    "StepInterrupted",
    "StepTimeout",
    "UndecodableValue",
    "UnknownQuery",
    "UnknownWorkflow",
    "UnsupportedValue",
    "UsageError",
    "ValueTooLarge",
    "WaitTimeout",
    "Workflow",
    "WorkflowSignal",
    "aget_handle",
    "apause_queue",
    "apurge",
    "aresume_queue",
    "asend_signal",
    "atomic_step",
    "condition",
    "continue_as_new",
    "current_run",
    "current_step",
    "first",
    "gather",
    "get_handle",
    "heartbeat",
    "logger",
    "now",
    "on_ask",
    "on_query",
    "on_signal",
    "patched",
    "pause_queue",
    "purge",
    "random",
    "register_type",
    "resume_queue",
    "run_blocked",
    "run_ended",
    "send_signal",
    "set_tags",
    "sleep",
    "sleep_until",
    "step",
    "step_failed",
    "uuid4",
    "wait_for_signal",
    "workflow",
]

from durableflows import outbox as _outbox, schedules as _schedules  # noqa
from durableflows.outbox import *  # noqa
from durableflows.schedules import *  # noqa

__all__ += _outbox.__all__ + _schedules.__all__
