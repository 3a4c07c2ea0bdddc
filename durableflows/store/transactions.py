"""An atomic step's transaction, and its checkpoint and commit as a single round trip."""

import json
from types import TracebackType

from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg import pq
from psycopg.errors import Diagnostic

from durableflows.exceptions import UsageError
from durableflows.store import beginning, wire
from durableflows.store.records import Claim, Entry, Json

STEERED = "DF005"


class StepBlock(transaction.Atomic):
    """A cheaper atomic(), for a body that commits by itself. Any mishap takes Django's own path."""

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        super().__init__(connection.alias, savepoint=True, durable=False)
        self._connection = connection
        self._is_usual = False

    def __enter__(self) -> None:
        connection = self._connection
        connection.close_if_health_check_failed()
        driver = connection.connection
        self._is_usual = (
            driver is not None
            and connection.autocommit
            and driver.pgconn.transaction_status == pq.TransactionStatus.IDLE
        )
        if self._is_usual:
            driver.set_autocommit(False)
            connection.autocommit = connection.needs_rollback = False
            connection.in_atomic_block = connection.commit_on_exit = True
            connection.atomic_blocks.append(self)
        else:
            super().__enter__()
        beginning.begun(connection.connection)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        connection = self._connection
        if kind is not None or connection.savepoint_ids or not self._is_usual:
            super().__exit__(kind, error, trace)
            return
        connection.atomic_blocks.pop()
        connection.connection.set_autocommit(True)
        connection.autocommit = True
        connection.in_atomic_block = connection.errors_occurred = False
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


def _committing(connection: BaseDatabaseWrapper, checkpoint: bytes) -> bytes:
    """If the checkpoint raises, the server skips the COMMIT. A frozen worker cannot stop between them."""
    driver = connection.connection
    is_open = driver.pgconn.transaction_status != pq.TransactionStatus.IDLE
    if beginning.begun(driver) > is_open:
        raise UsageError("An atomic step ended its own transaction. Leave COMMIT and ROLLBACK to the engine.")
    opening = b"" if is_open else beginning.begin_statement(driver).encode()  # the step made no query
    return b"%b%b;COMMIT" % (opening, checkpoint)


def checkpoint_and_commit(connection: BaseDatabaseWrapper, change: Json) -> Json:
    pgconn = connection.connection.pgconn
    with connection.wrap_database_errors:
        checkpoint = wire.call_statement(pgconn, "checkpoint", wire.dumps(change))
        answer: Json = wire.exchange(pgconn, _committing(connection, checkpoint), None)
    return answer


def first_success_statement(pgconn: pq.abc.PGconn, claim: Claim, done: Entry) -> bytes:
    quote = pq.Escaping(pgconn).escape_literal
    texts = (done.kind, done.name, done.arguments, done.digest, done.outcome)
    return b"CALL durableflows_checkpoint_success('%b','%d',%d,%b,'%.6f','%.6f')" % (
        claim.run.encode(),
        claim.token,
        done.position,
        b",".join([b"NULL" if text is None else quote(text.encode()) for text in texts]),
        done.started_at,
        done.ended_at or 0,
    )


def commit_first_success(connection: BaseDatabaseWrapper, claim: Claim, done: Entry) -> Json:
    """The usual change, at half the cost: one step, which succeeded at once."""
    driver = connection.connection
    answer: Json = {}

    def note_steering(notice: Diagnostic) -> None:
        if notice.sqlstate == STEERED:
            answer.update(json.loads(notice.message_primary or ""))

    driver.add_notice_handler(note_steering)
    try:
        with connection.wrap_database_errors:
            checkpoint = first_success_statement(driver.pgconn, claim, done)
            wire.execute(driver.pgconn, _committing(connection, checkpoint))
    finally:
        driver.remove_notice_handler(note_steering)
    return answer
