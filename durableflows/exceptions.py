"""Every error that durableflows raises, or gives a meaning to."""

from datetime import timedelta


class DurableFlowsError(Exception):
    """The base of the errors that durableflows raises."""


class NonRetryableError(Exception):
    """Raised in a step, ends its retries. Raised in a workflow, fails the run."""


class RetryAfter(Exception):
    """Raised in a step: this attempt failed, and the next one is due after `delay`."""

    def __init__(self, delay: float | timedelta, message: str = "") -> None:
        from durableflows.durations import seconds

        self.delay = seconds(delay, "delay")
        super().__init__(message or f"Try again after {self.delay:g} s.")


class Cancelled(DurableFlowsError):
    """The run was cancelled or passed its timeout. The text is the reason."""


class WaitTimeout(DurableFlowsError, TimeoutError):
    """A wait for a signal, a result or an answer ran out of time."""


class StepTimeout(DurableFlowsError, TimeoutError):
    """A step passed its `timeout`, `heartbeat_timeout` or `queue_timeout`."""


class StepInterrupted(DurableFlowsError, NonRetryableError):
    """An `at_most_once` step was started, and its worker was lost before the outcome was recorded."""


class RecordedError(DurableFlowsError):
    """Stands for a recorded exception whose class this process has not loaded."""


class RunFailed(DurableFlowsError):
    """The run ended without a result. The original error is the `__cause__`."""


class RunNotFound(DurableFlowsError, LookupError):
    """No run has this key or id."""


class UnknownWorkflow(DurableFlowsError, LookupError):
    """This process has no workflow or step of this name."""


class UnknownQuery(DurableFlowsError, LookupError):
    """The run has no query handler of this name."""


class Refused(DurableFlowsError):
    """The state of a run does not allow the request. Nothing was changed."""


class RunEnded(Refused):
    """The run has ended, so it takes no more signals or steering."""


class KeyConflict(Refused):
    """The key names a run of another workflow, or one with other arguments."""


class ReplayError(DurableFlowsError):
    """This code cannot replay the run's history. After a mismatch, the attributes describe both sides."""

    position: int | None = None
    recorded: str = ""
    found: str = ""


class UsageError(DurableFlowsError, NonRetryableError):
    """A call was made where it cannot work. The text says what to do instead."""


class InvalidValue(DurableFlowsError, NonRetryableError, ValueError):
    """A value cannot be stored, read back or accepted. `field` is its path, where there is one."""

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field


class UnsupportedValue(InvalidValue, TypeError):
    """The value, or a part of it, has a type that cannot be stored."""


class ValueTooLarge(InvalidValue):
    """The value is past `MAX_VALUE_BYTES` or `MAX_VALUE_DEPTH`."""


class UndecodableValue(InvalidValue):
    """A stored value is damaged, or names a type that this code no longer has."""


class InvalidArguments(InvalidValue, TypeError):
    """Arguments or a payload do not fit the signature or its annotations."""
