"""What a client call does differently by where it is made."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from asgiref.sync import sync_to_async
from django.db import router
from django.db.models import Model

from durableflows import codec
from durableflows.engine.scope import ATTEMPT, EXECUTION
from durableflows.engine.steps import call_step
from durableflows.exceptions import UsageError
from durableflows.models import WorkflowRun
from durableflows.options import Options
from durableflows.registry import Definition
from durableflows.statuses import RunKind

P = ParamSpec("P")
R = TypeVar("R")


def database_for(given: str | None, row: Model | None = None) -> str:
    """The alias that was asked for, else the current run's, else the one that the routers pick."""
    if given is not None:
        return Options().updated({"database": given}).database or given
    attempt = ATTEMPT.get()
    execution = attempt.execution if attempt else EXECUTION.get()
    if execution is not None:
        return execution.host.database
    return router.db_for_write(WorkflowRun, **({} if row is None else {"instance": row}))


def recorded(name: str, function: Callable[..., R], *args: Any) -> R:
    """Calls the function. From workflow code it is an atomic step, so it happens once and replays."""
    execution = EXECUTION.get()
    if execution is None:
        return function(*args)
    step = Definition(function, name, RunKind.STEP, Options(), atomic=True)
    result: R = execution.outcome_of(call_step(execution, step, codec.encode_call(args, {})))
    return result


def outside_workflows(call: str) -> None:
    if EXECUTION.get() is not None:
        raise UsageError(f"{call} cannot be replayed, so workflow code may not call it. Call it in a step.")


def async_form(function: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    @wraps(function)
    async def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        return await sync_to_async(function)(*args, **kwargs)

    return wrapper
