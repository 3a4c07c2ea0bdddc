"""How a transaction begins on a worker's connection: with its first statement, or ahead of it with a tag."""

from typing import Any, Self

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.postgresql.base import Cursor

from durableflows.store import wire
from durableflows.store.notes import notes_of

# Django's default. Server-side binding takes one statement at a time, and a tracer has its own class.
_REPLACEABLE: tuple[type, ...] = (Cursor,)


def worker_tag(worker: str) -> str:
    """The start of the application_name of all that a worker has open, by which a rescue finds it."""
    return f"durableflows {worker}"


def begin_statement(driver: psycopg.Connection[Any], isolation: str | None = None) -> str:
    """Stands in for the BEGIN that psycopg would send before a transaction's first query."""
    if isolation is None and driver.isolation_level is not None:
        isolation = driver.isolation_level.name.replace("_", " ")
    return f"BEGIN ISOLATION LEVEL {isolation};" if isolation else "BEGIN;"


class BeginningCursor(Cursor, psycopg.ClientCursor[Any]):
    """Sends BEGIN in one message with the first statement. Where it cannot, psycopg sends its own."""

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        driver = self.connection
        pgconn = driver.pgconn
        if driver.autocommit or pgconn.pipeline_status:
            return super().execute(query, params, **options)
        notes = notes_of(driver)
        if notes.finds_open(pgconn) or not (
            isinstance(query, str) and driver.read_only is driver.deferrable is None
        ):
            super().execute(query, params, **options)
        else:
            driver._autocommit = True  # holds back psycopg's BEGIN; the public setter could not undo it
            try:
                super().execute(begin_statement(driver) + query, params, **options)
            finally:
                driver._autocommit = False
            self.nextset()
        notes.begun = True
        notes.finds_open(pgconn)  # this statement may have been a COMMIT
        return self


def spare_a_round_trip(driver: psycopg.Connection[Any]) -> None:
    if driver.cursor_factory in _REPLACEABLE:
        driver.cursor_factory = BeginningCursor


def begins_with_first_statement(driver: psycopg.Connection[Any], tag: str) -> bool:
    return (
        driver.cursor_factory is BeginningCursor
        and driver.pgconn.parameter_status(b"application_name") == tag.encode()
    )


def begin(connection: BaseDatabaseWrapper, tag: str, isolation: str | None) -> None:
    driver = connection.connection
    statements = f"{begin_statement(driver, isolation)}SET LOCAL application_name='{tag}'"
    with connection.wrap_database_errors:
        wire.exchange(driver.pgconn, statements.encode(), None)
    notes_of(driver).begun = True


def set_isolation(connection: BaseDatabaseWrapper, isolation: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
