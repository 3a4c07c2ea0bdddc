"""Undoing a workflow's steps, last first."""

from collections.abc import Callable
from types import TracebackType
from typing import Any, ParamSpec, Self

from durableflows import codec, retry
from durableflows.engine.execution import Execution
from durableflows.engine.scope import current_execution
from durableflows.engine.steps import call_step
from durableflows.engine.waits import Wait, wait
from durableflows.exceptions import UsageError
from durableflows.registry import Definition
from durableflows.statuses import EntryKind, EntryStatus, RunKind
from durableflows.store import starts

P = ParamSpec("P")
ABANDONED_POLL_SECONDS = 0.5


class Saga:
    """As a context manager, compensates when a failure or a cancel leaves the block. A bug does not."""

    def __init__(self) -> None:
        self._execution = current_execution("Saga()")
        self._undo: list[tuple[Definition, str]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None and not self._execution.unwinding and self._execution.is_failure(error):
            self.compensate()

    def on_failure(self, step: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> None:
        if not isinstance(step, Definition) or step.kind != RunKind.STEP:
            raise UsageError(
                f"on_failure() takes a step and its arguments, as in on_failure(refund, order); got {step!r}."
            )
        undo: Definition = step
        if undo.options.retry is None and not undo.options.at_most_once:
            undo = undo.with_options(undo.options.updated({"retry": retry.COMPENSATION_DEFAULT}))
        starts.bind(undo, args, kwargs)  # a slip shows now, and not on the day of a failure
        self._undo.append((undo, codec.encode_call(args, kwargs)))

    def compensate(self) -> None:
        """Runs what has been registered. One that fails for good blocks the run, after the rest have run."""
        execution, failed = self._execution, []
        if self._undo:
            execution.require_running("compensate()")
            _await_abandoned_attempts(execution)
        while self._undo:
            entry = call_step(execution, *self._undo.pop(), kind=EntryKind.COMPENSATION)
            if entry.status != EntryStatus.SUCCEEDED:
                failed.append(entry)
        if failed:
            execution.require_live()
            execution.flush()
            names = ", ".join(entry.name for entry in failed)
            execution.block_on(
                failed[0].outcome, f"Compensation {names} failed", "Mend the cause, then retry the run."
            )


def _await_abandoned_attempts(execution: Execution) -> None:
    """An attempt that timed out may still land, and must not do so after its undo."""
    while not execution.replaying and execution.host.reader.call(
        "has_abandoned", {"run": execution.claim.run}
    ):
        deadline = execution.claim.now() + ABANDONED_POLL_SECONDS
        wait(
            execution,
            Wait("Waiting for a timed-out attempt to end before undoing", None, deadline, shielded=True),
        )
