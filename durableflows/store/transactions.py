"""An atomic step's transaction, and its checkpoint and commit as a single round trip."""

from types import TracebackType
from typing import Any

import psycopg
from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg import pq

from durableflows.exceptions import UsageError
from durableflows.store import beginning, wire
from durableflows.store.notes import Notes, notes_of
from durableflows.store.records import Claim, Entry, Json


class StepBlock(transaction.Atomic):
    """A cheaper atomic(), for a body that commits by itself. Any mishap takes Django's own path."""

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        super().__init__(connection.alias, savepoint=True, durable=False)
        self._connection = connection
        self._is_usual = False

    def __enter__(self) -> None:
        connection = self._connection
        if not connection.health_check_done:
            connection.close_if_health_check_failed()
        driver = connection.connection
        self._is_usual = (
            type(driver) is psycopg.Connection  # a proxy might not pass assignments on
            and connection.autocommit
            and driver._autocommit  # private, but the public setter costs as much as all the rest here
            and driver.pgconn.transaction_status == pq.TransactionStatus.IDLE
        )
        if self._is_usual:
            driver._autocommit = connection.autocommit = connection.needs_rollback = False
            connection.in_atomic_block = connection.commit_on_exit = True
            connection.atomic_blocks.append(self)
        else:
            super().__enter__()
        notes_of(connection.connection).clear()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        connection = self._connection
        if kind is not None or connection.savepoint_ids or not self._is_usual:
            super().__exit__(kind, error, trace)
            return
        connection.atomic_blocks.pop()
        connection.connection._autocommit = connection.autocommit = True
        connection.in_atomic_block = connection.errors_occurred = False
        if connection.run_on_commit:
            connection.run_and_clear_commit_hooks()


def require_connected(connection: BaseDatabaseWrapper) -> None:
    if connection.connection.broken:
        with connection.wrap_database_errors:
            connection.connection.cursor()  # raises the driver's error for a lost connection


def require_committable(connection: BaseDatabaseWrapper, step: str) -> None:
    """atomic() would exit cleanly from each of these states, having committed nothing."""
    status = connection.connection.pgconn.transaction_status
    if status == pq.TransactionStatus.UNKNOWN or connection.closed_in_transaction:
        require_connected(connection)
        raise UsageError(f"Atomic step {step} closed its database connection, which undid its writes.")
    if connection.needs_rollback or status == pq.TransactionStatus.INERROR:
        raise UsageError(
            f"Atomic step {step} caught a database error, which undid its writes. "
            "Put the statement that may fail in its own transaction.atomic() block, inside the try."
        )


def _committing(driver: psycopg.Connection[Any], notes: Notes, checkpoint: bytes) -> bytes:
    """If the checkpoint raises, the server skips the COMMIT. A frozen worker cannot stop between them."""
    is_open = notes.finds_open(driver.pgconn)
    if notes.ended_early:
        raise UsageError("An atomic step ended its own transaction. Leave COMMIT and ROLLBACK to the engine.")
    opening = b"" if is_open else beginning.begin_statement(driver).encode()  # the step made no query
    return b"%b%b;COMMIT" % (opening, checkpoint)


def checkpoint_and_commit(connection: BaseDatabaseWrapper, change: Json) -> Json:
    driver = connection.connection
    with connection.wrap_database_errors:
        checkpoint = wire.call_statement(driver.pgconn, "checkpoint", wire.dumps(change))
        answer: Json = wire.exchange(driver.pgconn, _committing(driver, notes_of(driver), checkpoint), None)
    return answer


def first_success_statement(
    pgconn: pq.abc.PGconn, claim: Claim, entry: Entry, outcome: str, ended_at: float
) -> bytes:
    quote = pq.Escaping(pgconn).escape_literal
    return b"CALL durableflows_checkpoint_success('%b','%d',%d,'%b',%b,%b,%b,%b,'%.6f','%.6f')" % (
        claim.run.encode(),
        claim.token,
        entry.position,
        entry.kind.encode(),
        quote(entry.name.encode()),
        b"NULL" if entry.arguments is None else quote(entry.arguments.encode()),
        b"NULL" if entry.digest is None else quote(entry.digest.encode()),
        quote(outcome.encode()),
        entry.started_at,
        ended_at,
    )


def commit_first_success(
    connection: BaseDatabaseWrapper, claim: Claim, entry: Entry, outcome: str, ended_at: float
) -> Json:
    """The usual change, at half the cost: one step, which succeeded at once."""
    driver = connection.connection
    notes = notes_of(driver)
    with connection.wrap_database_errors:
        checkpoint = first_success_statement(driver.pgconn, claim, entry, outcome, ended_at)
        wire.execute(driver.pgconn, _committing(driver, notes, checkpoint))
    return notes.steering
