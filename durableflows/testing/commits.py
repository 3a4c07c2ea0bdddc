"""Makes code that runs inside a test's transaction see commits, as it would on a worker."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from durableflows.store.sessions import CALL_PREFIX
from durableflows.store.testing import InnerTransaction


@contextmanager
def replaced(target: object, **attributes: Any) -> Iterator[None]:
    own = vars(target)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del own[name]
        own.update(before)


def in_transactions() -> list[BaseDatabaseWrapper]:
    return [
        connection
        for connection in connections.all(initialized_only=True)
        if connection.in_atomic_block and connection.vendor == "postgresql"
    ]


@contextmanager
def as_on_a_worker() -> Iterator[None]:
    with ExitStack() as stack:
        for connection in in_transactions():
            stack.enter_context(_in_autocommit(connection))
        yield


@contextmanager
def _in_autocommit(connection: BaseDatabaseWrapper) -> Iterator[None]:
    """Hides the open transaction from Django, and turns each of Django's own into a savepoint.

    Everything above the driver is then Django's usual code: on_commit(), durable blocks, select_for_update().
    """
    connection.validate_no_broken_transaction()
    inner = InnerTransaction(connection)

    def set_autocommit(on: bool) -> None:
        if on != connection.autocommit:
            (inner.end if on else inner.begin)()

    def within_transaction(action: Callable[[], None]) -> None:
        if not connection.autocommit:
            action()

    def close() -> None:  # really closing it would take the test's data along
        connection.needs_rollback = connection.in_atomic_block

    def committed(work: Callable[[], Any]) -> Any:
        inner.begin()
        try:
            result = work()
            inner.commit()
        except BaseException:
            inner.rollback_and_chain()
            inner.end()
            raise
        return result

    def statement(execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        if not connection.autocommit or str(sql).startswith(CALL_PREFIX):
            return execute(sql, *rest)
        return committed(partial(execute, sql, *rest))

    committed(lambda: None)  # a constraint that the test itself has broken must not fail the first step
    outside = replaced(
        connection,
        autocommit=True,
        in_atomic_block=False,
        commit_on_exit=True,
        savepoint_ids=[],
        atomic_blocks=[],
        run_on_commit=[],
        close=close,
        _set_autocommit=set_autocommit,
        _commit=partial(within_transaction, inner.commit_and_chain),
        _rollback=partial(within_transaction, inner.rollback_and_chain),
    )
    with outside, connection.execute_wrapper(statement):
        yield


@contextmanager
def steering_at_once(connection: BaseDatabaseWrapper) -> Iterator[None]:
    """Runs the engine's own on_commit hooks where only the test's transaction holds them back."""
    defer = connection.on_commit

    def on_commit(func: Callable[[], Any], robust: bool = False) -> None:
        is_own = isinstance(func, partial) and str(func.func.__module__).startswith("durableflows.")
        blocks: list[Any] = connection.atomic_blocks
        if is_own and blocks and all(block._from_testcase for block in blocks):
            with as_on_a_worker():
                func()
        else:
            defer(func, robust)

    with replaced(connection, on_commit=on_commit):
        yield
