"""What the current thread is running: workflow code, a step, or neither."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

from durableflows.exceptions import UsageError

if TYPE_CHECKING:
    from durableflows.engine.attempt import Attempt
    from durableflows.engine.execution import Execution

# A step hides its workflow: at most one of the two is set.
EXECUTION: ContextVar["Execution | None"] = ContextVar("durableflows.execution", default=None)
ATTEMPT: ContextVar["Attempt | None"] = ContextVar("durableflows.attempt", default=None)


def current_execution(call: str) -> "Execution":
    execution = EXECUTION.get()
    if execution is not None:
        return execution
    if attempt := ATTEMPT.get():
        raise UsageError(
            f"{call} works only in workflow code, and step {attempt.step.name} called it. "
            "Split the step in two and make the call between them, in the workflow."
        )
    raise UsageError(f"{call} works only inside a @workflow function that was started with .start().")
