"""Statements sent straight through libpq, several to a message.

Nothing is prepared, so poolers are no obstacle; the server caches the plans inside the functions.
"""

import json
import select
import socket
import time
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import pq
from psycopg.errors import error_from_result
from psycopg.pq.abc import PGconn, PGresult

dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode

CLAIM_LOST = "DF001"
_READ_ONLY = "25006"
_CONNECTION_FAILURES = ("08", "57P0", "53300", _READ_ONLY)
_CONTENTION = ("40001", "40P01", "55P03")


def call_statement(pgconn: PGconn, function: str, request: str) -> bytes:
    return b"SELECT durableflows_%b(%b)" % (
        function.encode(),
        pq.Escaping(pgconn).escape_literal(request.encode()),
    )


def wait_for_socket(pgconn: PGconn, timeout: float | None, events: int = select.POLLIN) -> bool:
    poller = select.poll()
    poller.register(pgconn.socket, events)
    return bool(poller.poll(None if timeout is None else max(timeout, 0) * 1000))


def exchange(pgconn: PGconn, statements: bytes, timeout: float | None) -> Any:
    """Sends statements as one message, and returns the JSON value of the one that has a row."""
    deadline = None if timeout is None else time.monotonic() + timeout

    def receive(events: int) -> None:
        if not wait_for_socket(pgconn, None if deadline is None else deadline - time.monotonic(), events):
            raise psycopg.OperationalError(f"The database did not answer within {timeout:g} s.")
        pgconn.consume_input()

    pgconn.send_query(statements)
    while pgconn.flush():
        receive(select.POLLIN | select.POLLOUT)
    answer = failure = None
    while True:
        while pgconn.is_busy():
            receive(select.POLLIN)
        result = pgconn.get_result()
        if result is None:
            break
        if result.status == pq.ExecStatus.FATAL_ERROR:
            failure = failure or _failure(result)
        elif result.ntuples:
            answer = result.get_value(0, 0)
    if failure:
        raise failure
    return None if answer is None else json.loads(answer.decode())


def execute(pgconn: PGconn, statements: bytes) -> None:
    """As exchange(), with no answer and no timeout. It gives up the GIL once, not for each result."""
    result = pgconn.exec_(statements)
    if result.status == pq.ExecStatus.FATAL_ERROR:
        raise _failure(result)


def _failure(result: PGresult) -> psycopg.Error:
    error = error_from_result(result)
    return error if error.sqlstate else psycopg.OperationalError(str(error))


def drop_notifications(pgconn: PGconn) -> bool:
    any_came = False
    while pgconn.notifies():
        any_came = True
    return any_came


def detect_dead_peer(pgconn: PGconn, within: float) -> None:
    """Without this, a connection to a lost host would block its thread for hours."""
    with socket.socket(fileno=socket.dup(pgconn.socket)) as duplicate:
        if duplicate.family != socket.AF_UNIX and hasattr(socket, "TCP_USER_TIMEOUT"):
            probe_interval = min(max(1, round(within / 3)), 3600)
            duplicate.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, probe_interval)
            duplicate.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, probe_interval)
            duplicate.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, probe_interval * 3000)


def cut_if_silent(pgconn: PGconn) -> bool:
    """Makes another thread's wait on this connection fail, unless its answer has come."""
    with suppress(OSError), socket.socket(fileno=socket.dup(pgconn.socket)) as duplicate:
        if not wait_for_socket(pgconn, 0):
            duplicate.shutdown(socket.SHUT_RDWR)
            return True
    return False


def driver_error(error: BaseException | None) -> psycopg.Error | None:
    """The psycopg error that this one is, or that it was raised from."""
    for _ in range(10):
        if error is None or isinstance(error, psycopg.Error):
            return error
        error = error.__cause__
    return None


def needs_new_connection(error: BaseException) -> bool:
    """The server is gone, full or no longer the primary."""
    cause = driver_error(error)
    if cause is not None and cause.sqlstate:
        return cause.sqlstate.startswith(_CONNECTION_FAILURES)
    return isinstance(cause, psycopg.OperationalError | psycopg.InterfaceError)


def is_refused_connection(error: BaseException) -> bool:
    cause = driver_error(error)
    return cause is not None and cause.pgconn is not None  # set only by a failed attempt to connect


def is_transient(error: BaseException) -> bool:
    cause = driver_error(error)
    return cause is not None and (cause.sqlstate in _CONTENTION or needs_new_connection(cause))


def is_claim_lost(error: BaseException) -> bool:
    cause = driver_error(error)
    return cause is not None and cause.sqlstate == CLAIM_LOST


def is_already_recorded(error: BaseException) -> bool:
    """An earlier write of this entry did commit, though its answer never came."""
    cause = driver_error(error)
    return cause is not None and cause.diag.constraint_name == "durableflows_step_position"
