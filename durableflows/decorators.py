"""@workflow, @step and @atomic_step, and what they make of a function."""

import inspect
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, Protocol, Self, TypeVar, Unpack, overload

from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction

from durableflows import registry
from durableflows.client import starting
from durableflows.client.context import database_for
from durableflows.client.handles import Handle
from durableflows.engine import children, steps
from durableflows.engine.attempt import as_plain_call
from durableflows.engine.scope import EXECUTION, current_execution
from durableflows.exceptions import InvalidValue, UsageError
from durableflows.options import (
    AtomicStepOptions,
    Options,
    StartOptions,
    StepCallOptions,
    StepOptions,
    WorkflowOptions,
)
from durableflows.statuses import RunKind
from durableflows.store import starts

P = ParamSpec("P")
R = TypeVar("R")
Q = ParamSpec("Q")
S = TypeVar("S")


class _Startable(registry.Definition, Generic[P, R]):
    def start(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        """Starts a run in the caller's transaction; from workflow code, a child."""
        return starting.start(self, args, kwargs)

    async def astart(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        return await sync_to_async(starting.start)(self, args, kwargs)

    def start_many(self, calls: Iterable[Sequence[Any]]) -> list[Handle[R]]:
        """One run for each tuple of arguments."""
        return starting.start_many(self, calls)

    async def astart_many(self, calls: Iterable[Sequence[Any]]) -> list[Handle[R]]:
        return await sync_to_async(starting.start_many)(self, calls)


class Workflow(_Startable[P, R]):
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        execution = EXECUTION.get()
        if execution is None:
            raise UsageError(
                f"Workflow {self.name} runs on a worker, so it cannot be called here. "
                f"Use {self.function.__name__}.start(...)."
            )
        if self.options.key is not None:
            return self.start(*args, **kwargs).result()
        result: R = children.call_child(execution, self, starts.encode_arguments(self, args, kwargs))
        return result

    def using(self, **options: Unpack[StartOptions]) -> Self:
        return self.with_options(self.options.updated(options, StartOptions.__optional_keys__))


class Step(_Startable[P, R]):
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        execution = EXECUTION.get()
        result: R
        if execution is not None:
            result = execution.outcome_of(
                steps.call_step(execution, self, starts.encode_arguments(self, args, kwargs))
            )
        elif self.atomic:
            with transaction.atomic(database_for(self.options.database)):
                result = as_plain_call(self, args, kwargs)
        else:
            result = as_plain_call(self, args, kwargs)
        return result

    def using(self, **options: Unpack[StepCallOptions]) -> Self:
        own = AtomicStepOptions if self.atomic else StepOptions
        return self.with_options(
            self.options.updated(options, StartOptions.__optional_keys__ | own.__optional_keys__)
        )

    def map(self, items: Iterable[Any], limit: int | None = None) -> list[R]:
        """Runs the step on each item in parallel, at most `limit` at a time. Gives the results in order."""
        execution = current_execution(f"{self.name}.map()")
        if limit is not None and (type(limit) is not int or limit < 1):
            raise InvalidValue(f"limit must be a whole number of 1 or more; got {limit!r}.", "limit")
        calls = [starts.encode_arguments(self, (item,), {}) for item in items]
        return children.map_step(execution, self, calls, limit)


def _define(
    made: type[_Startable[Any, Any]],
    function: Callable[..., Any] | None,
    name: str | None,
    options: Mapping[str, Any],
    allowed: frozenset[str],
    *,
    atomic: bool = False,
) -> Any:
    declared = Options().updated(options, allowed)

    def decorate(function: Callable[..., Any]) -> Any:
        if not callable(function) or isinstance(function, registry.Definition):
            raise ImproperlyConfigured(
                f"Decorate a plain function, and give options by keyword; got {function!r}."
            )
        kind = RunKind.WORKFLOW if made is Workflow else RunKind.STEP
        definition = made(function, name, kind, declared, atomic=atomic)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ImproperlyConfigured(f"{definition.name} is a generator. Return a list instead.")
        if definition.is_async and (atomic or made is Workflow):
            raise ImproperlyConfigured(f"{definition.name} must be a plain def. Only a @step may be async.")
        update_wrapper(definition, function, updated=())  # type: ignore[arg-type]
        registry.register(definition)
        return definition

    return decorate if function is None else decorate(function)


class _StepDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[Q, Coroutine[Any, Any, S]], /) -> Step[Q, S]: ...
    @overload
    def __call__(self, function: Callable[Q, S], /) -> Step[Q, S]: ...


@overload
def workflow(function: Callable[P, R], /) -> Workflow[P, R]: ...
@overload
def workflow(
    *, name: str | None = None, **options: Unpack[WorkflowOptions]
) -> Callable[[Callable[P, R]], Workflow[P, R]]: ...
def workflow(function: Any = None, /, *, name: str | None = None, **options: Unpack[WorkflowOptions]) -> Any:
    """A function that survives crashes by replaying its history. It must do its I/O in steps."""
    return _define(Workflow, function, name, options, WorkflowOptions.__optional_keys__)


@overload
def step(function: Callable[P, Coroutine[Any, Any, R]], /) -> Step[P, R]: ...
@overload
def step(function: Callable[P, R], /) -> Step[P, R]: ...
@overload
def step(*, name: str | None = None, **options: Unpack[StepOptions]) -> _StepDecorator: ...
def step(function: Any = None, /, *, name: str | None = None, **options: Unpack[StepOptions]) -> Any:
    """A call to the outside world. It runs at least once, and never again after its checkpoint."""
    return _define(Step, function, name, options, StepOptions.__optional_keys__)


@overload
def atomic_step(function: Callable[P, R], /) -> Step[P, R]: ...
@overload
def atomic_step(
    *, name: str | None = None, **options: Unpack[AtomicStepOptions]
) -> Callable[[Callable[P, R]], Step[P, R]]: ...
def atomic_step(
    function: Any = None, /, *, name: str | None = None, **options: Unpack[AtomicStepOptions]
) -> Any:
    """A step whose ORM writes commit together with its checkpoint, and so happen exactly once."""
    return _define(Step, function, name, options, AtomicStepOptions.__optional_keys__, atomic=True)
