"""Keeps queries out of workflow code, and a step's queries on the right database."""

import re
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import django
from django.db import DEFAULT_DB_ALIAS, connections, router
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.models import Model

from durableflows.engine.scope import ATTEMPT, EXECUTION
from durableflows.engine.unwinding import Unwind
from durableflows.exceptions import UsageError
from durableflows.store.sessions import CALL_PREFIX

_QUOTED = re.compile(r"""'(?:[^']|'')*'|"[^"]*"|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_WRITE = re.compile(
    r"\b(insert|(?<!for )(?<!key )update|delete|merge|truncate|copy|create|alter|drop|call|do"
    r"|enqueue_workflow|signal_workflow|durableflows_(start|send|publish)\w*)\b",
    re.IGNORECASE,
)
_OWN_CODE = (str(Path(django.__file__).parent), str(Path(__file__).parents[1]))


def require_own_database(alias: str, sql: str | None = None) -> None:
    """Refuses an atomic step's write outside its run's database. With `sql`, only if that is a write."""
    attempt = ATTEMPT.get()
    elsewhere = (
        attempt and attempt.step.atomic and attempt.execution and alias != attempt.execution.host.database
    )
    if attempt and elsewhere and (sql is None or _WRITE.search(_QUOTED.sub("", sql))):
        raise UsageError(
            f"Atomic step {attempt.step.name} wrote to database {alias!r}, but can only commit to its "
            f"run's database, {attempt.info.database!r}. Make that write in a plain @step."
        )


def _guard(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
    if ATTEMPT.get() is not None:
        require_own_database(context["connection"].alias, str(sql))
    elif (execution := EXECUTION.get()) and not _is_the_engines(str(sql)):
        if execution.unwinding:
            raise Unwind
        caller = next(
            frame for frame in traceback.extract_stack()[::-1] if not frame.filename.startswith(_OWN_CODE)
        )
        execution.block(
            UsageError(
                f"Workflow code queried the database at {caller.filename}:{caller.lineno}. "
                "The answer could differ on replay: move the query into a step."
            )
        )
    return execute(sql, params, many, context)


def _is_the_engines(sql: str) -> bool:
    return sql.startswith((CALL_PREFIX, "SAVEPOINT", "RELEASE SAVEPOINT", "ROLLBACK TO SAVEPOINT"))


class _PrimaryInSteps:
    """A step must see what the steps before it wrote, which a replica may not have yet."""

    def db_for_read(self, model: type[Model], **hints: Any) -> str | None:
        if ATTEMPT.get() is None or len(router.routers) == 1:
            return None
        return router.db_for_write(model, **hints) or DEFAULT_DB_ALIAS


def _guard_connection(connection: BaseDatabaseWrapper, **_: object) -> None:
    if _guard not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _guard)  # first, since execute_wrapper() pops the last


def route_step_reads() -> None:
    """Called for each pass of a run, since overriding DATABASE_ROUTERS replaces the list."""
    if router.routers and not isinstance(router.routers[0], _PrimaryInSteps):
        router.routers = [_PrimaryInSteps(), *router.routers]


def install() -> None:
    connection_created.connect(_guard_connection)
    for connection in connections.all(initialized_only=True):
        _guard_connection(connection)
