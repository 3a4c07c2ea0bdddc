"""The two ends of an atomic step's transaction, each a single round trip."""

from typing import Any

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg import pq

from durableflows.exceptions import UsageError
from durableflows.store import wire


def worker_tag(worker: str) -> str:
    """The start of the application_name of all that a worker has open, by which a rescue finds it."""
    return f"durableflows {worker}"


def begin_statement(driver: psycopg.Connection[Any], isolation: str | None = None) -> bytes:
    """Stands in for the BEGIN that psycopg would send before a transaction's first query."""
    if isolation is None and driver.isolation_level is not None:
        isolation = driver.isolation_level.name.replace("_", " ")
    return f"BEGIN ISOLATION LEVEL {isolation};".encode() if isolation else b"BEGIN;"


def begin(connection: BaseDatabaseWrapper, tag: str, isolation: str | None) -> None:
    statements = (
        begin_statement(connection.connection, isolation) + f"SET LOCAL application_name='{tag}'".encode()
    )
    with connection.wrap_database_errors:
        wire.exchange(connection.connection.pgconn, statements, None)


def set_isolation(connection: BaseDatabaseWrapper, isolation: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}")


def require_committable(connection: BaseDatabaseWrapper, step: str) -> None:
    """atomic() would exit cleanly from each of these states, having committed nothing."""
    if connection.closed_in_transaction:
        raise UsageError(f"Atomic step {step} closed its database connection, which undid its writes.")
    if connection.connection.closed:
        with connection.wrap_database_errors:
            connection.connection.cursor()  # raises the driver's error for a lost connection
    status = connection.connection.pgconn.transaction_status
    if connection.needs_rollback or status == pq.TransactionStatus.INERROR:
        raise UsageError(
            f"Atomic step {step} caught a database error, which undid its writes. "
            "Put the statement that may fail in its own transaction.atomic() block, inside the try."
        )


def checkpoint_and_commit(connection: BaseDatabaseWrapper, change: dict[str, Any]) -> Any:
    """If the checkpoint raises, the server skips the COMMIT. A frozen worker cannot stop between them."""
    pgconn = connection.connection.pgconn
    if pgconn.transaction_status == pq.TransactionStatus.IDLE:
        raise UsageError("An atomic step ended its own transaction. Leave COMMIT and ROLLBACK to the engine.")
    with connection.wrap_database_errors:
        return wire.exchange(
            pgconn, wire.call_statement(pgconn, "checkpoint", wire.dumps(change)) + b";COMMIT", None
        )
