"""Waiting for several handles in a workflow."""

from collections.abc import Iterable
from typing import Any, Literal, TypeVar, overload

from durableflows.client.handles import Handle
from durableflows.durations import Duration
from durableflows.engine import children
from durableflows.engine.execution import Execution
from durableflows.engine.scope import current_execution
from durableflows.exceptions import UsageError
from durableflows.store.records import Entry

R = TypeVar("R")


def _entries(execution: Execution, call: str, handles: list[Handle[Any]]) -> list[Entry]:
    for handle in handles:
        if not isinstance(handle, Handle):
            raise UsageError(
                f"{call} takes handles, and got a {type(handle).__name__}. Use some_step.start(...)."
            )
    return [handle.entry_in(execution) for handle in handles]


@overload
def gather(handles: Iterable[Handle[R]], return_exceptions: Literal[False] = False) -> list[R]: ...
@overload
def gather(handles: Iterable[Handle[R]], return_exceptions: bool) -> list[R | Exception]: ...
def gather(handles: Iterable[Handle[Any]], return_exceptions: bool = False) -> list[Any]:
    """Waits for all. Gives their results in order, or raises the first failure in that order."""
    execution = current_execution("gather()")
    entries = _entries(execution, "gather()", list(handles))
    return children.gather(execution, entries, return_exceptions=return_exceptions)


def first(handles: Iterable[Handle[R]], timeout: Duration | None = None) -> Handle[R]:
    """The handle that ended first, in whatever way. The others go on."""
    execution, racing = current_execution("first()"), list(handles)
    if not racing:
        raise UsageError("first() needs at least one handle.")
    return racing[children.first(execution, _entries(execution, "first()", racing), timeout)]
