"""What a test calls."""

import inspect
import os
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import Context
from datetime import datetime
from typing import Any, ParamSpec, Self, TypeVar
from unittest.mock import Mock

from asgiref.sync import sync_to_async
from django.db import connections

from durableflows.client import polling
from durableflows.client.context import async_form, database_for
from durableflows.client.histories import RunHistory
from durableflows.decorators import Step, Workflow
from durableflows.durations import Duration, seconds
from durableflows.exceptions import InvalidValue, UsageError, WaitTimeout
from durableflows.models import WorkflowRun
from durableflows.operations.exports import export_history, read_export
from durableflows.operations.replaying import replay_export
from durableflows.registry import Definition
from durableflows.schedules.declaring import add_row, declarations
from durableflows.statuses import RunStatus
from durableflows.store import testing as store
from durableflows.store.sessions import DjangoSession
from durableflows.testing import commits, reports
from durableflows.testing.crashes import Crash, CrashPlan, rolled_back
from durableflows.testing.driver import Driver, Skip
from durableflows.testing.mocks import Mocks
from durableflows.text import as_django_time, suggestion, utc

P = ParamSpec("P")
R = TypeVar("R")


class Flows:
    """Runs workflows in the calling thread. Use it in a `with` block, or through the `flows` fixture."""

    def __init__(self, database: str | None = None, *, max_wakeups: int = 1000) -> None:
        self.database = database_for(database)
        self.max_wakeups = max_wakeups  # in one call; past it, the call fails instead of running for ever
        self._mocks = Mocks()
        self._crash_plan: CrashPlan | None = None
        self._undo: ExitStack | None = None
        self._moved_clocks: set[Any] = set()

    def __enter__(self) -> Self:
        if self._undo is not None:
            raise UsageError("This Flows is in use already. Make a new one for each `with` block.")
        self._undo = undo = ExitStack()
        undo.enter_context(commits.steering_at_once(connections[self.database]))
        undo.callback(self._mocks.close)
        # Not reset(): an async test enters and leaves in different copies of its context.
        undo.callback(polling.DRAIN.set, polling.DRAIN.get())
        polling.DRAIN.set(self.drain)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._entered():
            if isinstance(error, Exception) and (histories := self.histories()):
                error.add_note(f"\nWorkflow histories:\n{histories}")
            self._undo = None
            while self._moved_clocks:
                store.reset_clock(self._moved_clocks.pop())

    async def __aenter__(self) -> Self:
        return await sync_to_async(self.__enter__)()

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await sync_to_async(self.__exit__)(kind, error, trace)

    def _entered(self) -> ExitStack:
        if self._undo is None:
            raise UsageError("Flows works only inside its block: `with testing.Flows() as flows:`.")
        return self._undo

    # Running

    def _drive(self, skip: Skip) -> None:
        self._entered()
        Driver(self.database, self._mocks, self._crash_plan, self.max_wakeups, skip).drive()

    def _clock(self) -> float:
        return float(DjangoSession(self.database).call("clock", {}))

    def _move_clock(self, by: float) -> None:
        driver = connections[self.database].connection
        self._moved_clocks.add(driver)
        store.move_clock(driver, by)

    def now(self) -> datetime:
        """The engine's time, as now() gives it in a workflow. timezone.now() does not move."""
        return as_django_time(utc(self._clock()))

    def drain(self) -> None:
        """Runs all that is due, until every run has ended or waits."""
        self._drive(lambda _: False)

    def advance(self, duration: Duration) -> None:
        """Drains, then moves the clock on, stopping to drain at every timer on the way."""
        left = seconds(duration, "duration")
        if left < 0:
            raise InvalidValue(f"The clock cannot go back; got {duration!r}.", "duration")

        # Only skipped time counts, so twelve sleeps of a month fit in twelve months however slow the steps are.
        def skip(until_due: float | None) -> bool:
            nonlocal left
            if not left:
                return False
            by = left if until_due is None else min(until_due, left)
            self._move_clock(by)
            left -= by
            return True

        self._drive(skip)

    def run(self, workflow: Workflow[P, R] | Step[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Starts a run, skips time until it has ended, and gives its result."""
        if not isinstance(workflow, Definition):
            raise TypeError(
                f"run() takes a workflow and its arguments, as run(ship, order); got {workflow!r}."
            )
        handle = workflow.start(*args, **kwargs)
        if handle.database != self.database:
            raise UsageError(f"The run is in database {handle.database!r}. Use Flows({handle.database!r}).")

        def skip(until_due: float | None) -> bool:
            if until_due is None or handle.status() not in (RunStatus.QUEUED, RunStatus.WAITING):
                return False
            self._move_clock(until_due)
            return True

        self._drive(skip)
        try:
            return handle.result()
        except WaitTimeout as error:
            blocked = WorkflowRun.objects.using(self.database).filter(status=RunStatus.BLOCKED)
            if handle.status() != RunStatus.BLOCKED:
                error.add_note(
                    "Nothing that is due later can end it. To send a signal, use .start() and drain()."
                )
            for run in blocked.exclude(pk=handle.id)[:3]:
                error.add_note(f"Run {run} is blocked: {run.reason}")
            raise

    adrain = async_form(drain)
    aadvance = async_form(advance)
    anow = async_form(now)

    async def arun(self, workflow: Workflow[P, R] | Step[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await sync_to_async(lambda: self.run(workflow, *args, **kwargs))()

    # Arranging

    def mock(self, step: Callable[..., Any] | str, /, **options: Any) -> Mock:
        """Puts a Mock(**options) in place of the function of a step, an outbox handler or a child workflow."""
        self._entered()
        return self._mocks.add(step, options)

    def start_schedules(self, *chosen: Definition | str) -> None:
        """Lets the @schedule of these workflows or names fire from now on. With none given, all of them."""
        names = [] if chosen else list(declarations)
        for wanted in chosen:
            name = wanted if isinstance(wanted, str) else wanted.name
            found = [own for own, each in declarations.items() if name in (own, each.definition.name)]
            if not found:
                raise UsageError(f"No @schedule is declared for {name!r}. {suggestion(name, declarations)}")
            names += found
        with commits.as_on_a_worker():
            for name in names:
                add_row(self.database, name, declarations[name].plan, self._clock())

    # Checking

    def histories(self) -> str:
        """Every run and what it has done, as a failing test prints it."""
        return reports.histories(self.database)

    def replay(self, history: RunHistory | dict[str, Any] | str | os.PathLike[str]) -> None:
        """Raises what would block the run under this code. Takes handle.history(), an export or its path."""
        export = read_export(export_history(history.run) if isinstance(history, RunHistory) else history)
        with commits.as_on_a_worker():
            problem = Context().run(replay_export, export, self.database).problem
        if problem:
            raise problem

    def crash_at_every_step(self, scenario: Callable[..., object]) -> int:
        """Calls the scenario once as it is, then with a crash before and after each of its checkpoints.

        Each call is rolled back. The scenario may take this Flows as its argument. Gives the number of crashes.
        """
        if inspect.iscoroutinefunction(scenario) or self._crash_plan is not None:
            raise UsageError("A scenario must be a plain function that does not call crash_at_every_step().")
        restore_mocks = self._mocks.saved()
        parameters = inspect.signature(scenario).parameters.values()
        arguments = [self] if any(each.default is each.empty for each in parameters) else []

        def play(plan: CrashPlan) -> CrashPlan:
            self._crash_plan = plan
            with rolled_back(self.database):
                try:
                    scenario(*arguments)
                except Exception as error:
                    raise AssertionError(
                        f"The scenario failed with {plan.happened or 'no crash'}: {type(error).__name__}: {error}\n\n"
                        + self.histories()
                    ) from error
                except BaseException as error:  # such as pytest.fail()
                    error.add_note(f"The scenario had {plan.happened or 'no crash'}.")
                    raise
                finally:
                    self._crash_plan = None
                    restore_mocks()
            return plan

        checkpoints = play(CrashPlan()).checkpoints
        if not checkpoints:
            raise AssertionError(
                "The scenario reached no checkpoint. It must start a run, and drain() or run()."
            )
        return sum(
            bool(play(CrashPlan(checkpoint, crash)).happened)
            for checkpoint in range(checkpoints)
            for crash in Crash
        )
