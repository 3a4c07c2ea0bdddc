"""Starting runs, in the caller's transaction."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from django.db import transaction

from durableflows import codec
from durableflows.client.context import database_for, recorded
from durableflows.client.handles import Handle
from durableflows.engine import children, guard, middleware
from durableflows.engine.execution import Execution
from durableflows.engine.scope import EXECUTION
from durableflows.exceptions import InvalidArguments, InvalidValue
from durableflows.registry import Definition
from durableflows.store import starts
from durableflows.store.sessions import DirectSession, DjangoSession

RUNS_PER_STATEMENT = 5000
BYTES_PER_STATEMENT = 16 * 1024 * 1024


def start(definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Handle[Any]:
    given, key = starts.encode_input(definition, args, kwargs), definition.options.key
    if execution := EXECUTION.get():
        return _start_child(execution, definition, given)
    database = _database(definition, [given])
    request = starts.start_request(definition, [given.as_json()], middleware.capture())
    if key is not None:
        request |= starts.fingerprint(definition, given)
    guard.require_own_database(database)
    (run,), created = starts.start(DirectSession(database), request)
    return Handle(run, database, key, created=created)


def start_plain(definition: Definition, plain: Any) -> Handle[Any]:
    """Starts from parsed plain JSON: an object of keyword arguments or an array of positional ones."""
    return start(definition, *codec.convert_call(definition.function, plain))


def _database(definition: Definition, inputs: list[starts.Input]) -> str:
    rows = [row for given in inputs for row in given.rows]
    database = database_for(definition.options.database, rows[0] if rows else None)
    starts.require_rows_in(database, rows)
    return database


def _start_child(execution: Execution, definition: Definition, given: starts.Input) -> Handle[Any]:
    database, key = execution.host.database, definition.options.key
    if key is None:
        return Handle(children.start_child(execution, definition, given.text), database, created=True)

    # A key can be refused, or make the start wait for another transaction, so it gets a step of its own.
    request = children.child_request(execution, definition, execution.history.position, given.text)
    request |= starts.fingerprint(definition, given)
    (run,), created = recorded(
        f"start {definition.name}"[:255],
        lambda key, digest: starts.start(DjangoSession(database), request),
        key,
        request["digest"],
    )
    handle: Handle[Any] = Handle(run, database, key, created=created)
    handle.entry_in(execution)
    return handle


def start_many(definition: Definition, calls: Iterable[Sequence[Any]]) -> list[Handle[Any]]:
    """All of the runs start, or none."""
    if definition.options.key is not None:
        raise InvalidValue(
            "A key names one run, so start_many() takes none. Call start() for each key.", "key"
        )
    inputs = [_encode_numbered(definition, number, args) for number, args in enumerate(calls)]
    if execution := EXECUTION.get():
        return [_start_child(execution, definition, given) for given in inputs]

    database = _database(definition, inputs)
    request = starts.start_request(definition, [], middleware.capture())  # a refusal must precede atomic()
    handles: list[Handle[Any]] = []
    with transaction.atomic(database, savepoint=False):
        for batch in _batches(inputs):
            runs, _ = starts.start(DjangoSession(database), request | {"inputs": batch})
            handles += [Handle(run, database, created=True) for run in runs]
    return handles


def _encode_numbered(definition: Definition, number: int, args: Sequence[Any]) -> starts.Input:
    if not isinstance(args, tuple | list):
        raise InvalidArguments(
            f"start_many() takes a tuple of arguments for each run, and item {number} is a "
            f"{type(args).__name__}. For one argument, write (value,)."
        )
    try:
        return starts.encode_input(definition, args, {})
    except InvalidValue as error:
        raise type(error)(f"Item {number}: {error}", error.field) from None


def _batches(inputs: list[starts.Input]) -> Iterable[list[list[Any]]]:
    batch: list[list[Any]] = []
    size = 0
    for given in inputs:
        batch.append(given.as_json())
        size += len(given.text)
        if len(batch) == RUNS_PER_STATEMENT or size >= BYTES_PER_STATEMENT:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
