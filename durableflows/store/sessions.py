"""The ways to call the engine's SQL functions: on Django's connection, or on a worker's own."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import psycopg
from django.db import connections
from psycopg import sql
from psycopg.pq import TransactionStatus
from psycopg.pq.abc import PGconn

from durableflows.store import beginning, wire

CALL_PREFIX = "SELECT durableflows_"


class Session(Protocol):
    def call(self, function: str, request: Any) -> Any:
        """Calls durableflows_<function> and returns its decoded answer."""


class DjangoSession:
    """Joins whatever transaction the calling thread has open."""

    def __init__(self, database: str) -> None:
        self.database = database

    def call(self, function: str, request: Any) -> Any:
        with connections[self.database].cursor() as cursor:
            cursor.execute(f"{CALL_PREFIX}{function}(%s::jsonb)::text", [wire.dumps(request)])
            (answer,) = cursor.fetchone()
        return None if answer is None else json.loads(answer)


class DirectSession(DjangoSession):
    """The same connection and transaction, past Django's cursor, which costs an eighth of such a call."""

    def call(self, function: str, request: Any) -> Any:
        connection = connections[self.database]
        connection.close_if_health_check_failed()
        connection.ensure_connection()
        connection.validate_thread_sharing()
        connection.validate_no_broken_transaction()
        driver = connection.connection
        with connection.wrap_database_errors, driver.lock:
            statement = wire.call_statement(driver.pgconn, function, wire.dumps(request))
            if not driver.autocommit and driver.pgconn.transaction_status == TransactionStatus.IDLE:
                statement = beginning.begin_statement(driver).encode() + statement
            try:
                return wire.exchange(driver.pgconn, statement, None)
            finally:
                if driver.pgconn.transaction_status == TransactionStatus.ACTIVE:  # interrupted, as by Ctrl-C
                    connection.close()


class ServiceSession:
    """A connection of the worker's own, outside Django's pool. It reconnects on the call after a failure.

    Each call is one message and one transaction, so a frozen worker holds no lock on this connection.
    """

    def __init__(self, database: str, tag: str, timeout: float) -> None:
        self._wrapper = connections[database]
        self._tag = tag
        self._timeout = timeout
        self._connection: psycopg.Connection[Any] | None = None
        self._lock = threading.Lock()

    def call(self, function: str, request: Any) -> Any:
        return self.call_with_text(function, wire.dumps(request))

    def call_with_text(self, function: str, request: str) -> Any:
        with self._turn() as pgconn:
            statement = self._preamble + wire.call_statement(pgconn, function, request)
            return wire.exchange(pgconn, statement, self._timeout)

    def is_direct(self) -> bool:
        """False behind a pooler, where a connection has no backend of its own."""
        with self._turn() as pgconn:
            return bool(
                wire.exchange(pgconn, b"SELECT pg_backend_pid()", self._timeout) == pgconn.backend_pid
            )

    @contextmanager
    def _turn(self) -> Iterator[PGconn]:
        with self._lock:
            try:
                yield self.connect().pgconn
            except psycopg.Error as error:
                if wire.needs_new_connection(error):
                    self.close()
                raise

    def connect(self) -> psycopg.Connection[Any]:
        if self._connection is None:
            parameters: dict[str, Any] = {
                "connect_timeout": max(2, round(self._timeout))
            } | self._wrapper.get_connection_params()
            parameters["application_name"] = self._tag
            connection = psycopg.connect(**parameters, autocommit=True)
            wire.detect_dead_peer(connection.pgconn, self._timeout)
            # Lock-then-read needs a new snapshot for each statement, whatever the server's default is.
            self._preamble = b"SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
            if role := self._wrapper.settings_dict["OPTIONS"].get("assume_role"):
                self._preamble += (
                    sql.SQL("SET LOCAL ROLE {};").format(sql.Identifier(role)).as_bytes(connection)
                )
            self._connection = connection
        return self._connection

    def listen(self) -> bool:
        """Subscribes to hints. False behind a pooler, which would pass them on to its other clients."""
        if not self.is_direct():
            return False
        wire.exchange(self.connect().pgconn, b"LISTEN durableflows", self._timeout)
        return True

    def wait_for_hint(self, timeout: float) -> bool:
        pgconn = self.connect().pgconn
        if not wire.drop_notifications(pgconn):
            if not wire.wait_for_socket(pgconn, timeout):
                wire.exchange(pgconn, b"SELECT 1", self._timeout)  # silence may be a half-open socket
            pgconn.consume_input()
            return wire.drop_notifications(pgconn)
        return True

    def disown(self) -> None:
        """After a fork: lets go of the socket without ending the parent's session."""
        if self._connection is not None:
            os.close(self._connection.pgconn.socket)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()
