"""The statements that only the test kit sends. They bypass Django, so no query log or guard sees them."""

from typing import Any

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper

_SAVEPOINT = "durableflows_test"


def move_clock(driver: psycopg.Connection[Any], seconds: float) -> None:
    """The offset lives in the session, so a rollback turns the clock back with the data."""
    driver.execute(
        "SELECT set_config('durableflows.clock_offset', (%s::float8 "
        "+ coalesce(nullif(current_setting('durableflows.clock_offset', true), '')::float8, 0))::text, false)",
        [seconds],
    )


def reset_clock(driver: psycopg.Connection[Any]) -> None:
    if not driver.closed and driver.info.transaction_status != psycopg.pq.TransactionStatus.INERROR:
        driver.execute("SET durableflows.clock_offset = ''")


def rate_limit_ends_at(connection: BaseDatabaseWrapper, queue: str) -> float:
    statement = (
        "SELECT date_part('epoch', durableflows_rate_spent_until(jsonb_build_object('queue', %s::text)))"
    )
    return float(connection.connection.execute(statement, [queue]).fetchone()[0])


class InnerTransaction:
    """A savepoint that stands for a transaction: its commit checks deferred constraints."""

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self._connection = connection
        self._check = "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED;"
        # SQL cannot put constraints back to their declared timing, so those that differ are named.
        (immediate,) = self._send(
            "SELECT string_agg(DISTINCT format('%s.%I', connamespace::regnamespace, conname), ',') "
            "FROM pg_constraint WHERE condeferrable AND NOT condeferred AND has_schema_privilege(connamespace, 'USAGE')"
        ).fetchone()
        if immediate:
            self._check += f"SET CONSTRAINTS {immediate} IMMEDIATE;"

    def _send(self, statements: str) -> Any:
        with self._connection.wrap_database_errors:
            return self._connection.connection.execute(statements)

    def begin(self) -> None:
        self._send(f"SAVEPOINT {_SAVEPOINT}")

    def commit_and_chain(self) -> None:
        self._send(f"{self._check} RELEASE {_SAVEPOINT}; SAVEPOINT {_SAVEPOINT}")

    def rollback_and_chain(self) -> None:
        self._send(f"ROLLBACK TO {_SAVEPOINT}")

    def commit(self) -> None:
        self._send(f"{self._check} RELEASE {_SAVEPOINT}")

    def end(self) -> None:
        self._send(f"RELEASE {_SAVEPOINT}")
