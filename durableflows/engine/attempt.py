"""One attempt of a step: its arguments, its view of itself, and its heartbeats."""

import asyncio
import hashlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from asgiref.sync import async_to_sync
from django.db import DEFAULT_DB_ALIAS
from django.db.models import Model

from durableflows import codec
from durableflows.conf import config
from durableflows.engine import middleware
from durableflows.engine.execution import Execution
from durableflows.engine.scope import ATTEMPT
from durableflows.engine.unwinding import Unwind
from durableflows.exceptions import Cancelled, StepTimeout, UsageError
from durableflows.registry import Definition
from durableflows.statuses import EntryKind, EntryStatus
from durableflows.store import starts
from durableflows.store.records import Entry

# Heartbeats past this rate are kept in memory, and the last one is written with the attempt's failure.
HEARTBEATS_PER_SECOND = 10
HEARTBEAT_BURST = 20


@dataclass(frozen=True)
class StepInfo:
    name: str
    attempt: int
    idempotency_key: str  # the same for every attempt
    last_heartbeat: Any
    run_id: uuid.UUID | None  # None when the step is called outside a workflow
    run_key: str | None = None
    workflow: str | None = None
    queue: str | None = None
    position: int = 0
    database: str = DEFAULT_DB_ALIAS


def idempotency_key(run: str, position: int, name: str, arguments: str | None) -> str:
    digest = codec.digest(arguments) if arguments is not None else ""
    return hashlib.sha256(f"{run} {position} {name} {digest}".encode()).hexdigest()[:32]


def load_row(database: str, model: type[Model], pk: Any, *, lock: bool = False) -> Model:
    rows = model._base_manager.using(database)
    try:
        return (rows.select_for_update(no_key=True) if lock else rows).get(pk=pk)
    except model.DoesNotExist:  # type: ignore[attr-defined]
        raise model.DoesNotExist(f"{model._meta.label} {pk!r} does not exist.") from None  # type: ignore[attr-defined]


class Attempt:
    """With no execution, it stands for a step that was called as a plain function."""

    def __init__(
        self, step: Definition, execution: Execution | None, entry: Entry, arguments: str = ""
    ) -> None:
        self.step = step
        self.execution = execution
        self.entry = entry
        self.arguments = arguments
        self.arguments_loaded = False
        self.began = self.last_beat = time.monotonic()
        self.tag = ""  # of its transaction
        # Giving an attempt up and recording anything for it exclude each other.
        self.lock = threading.Lock()
        self.given_up = self.committing = self.committed = False
        self._beats_spent_until = 0.0
        self._info: StepInfo | None = None

    @property
    def info(self) -> StepInfo:
        if self._info is None:
            self._info = self._describe()
        return self._info

    def _describe(self) -> StepInfo:
        step, entry = self.step, self.entry
        if self.execution is None:
            return StepInfo(step.name, 1, uuid.uuid4().hex, None, None)
        claim = self.execution.claim
        # A step that runs as a child reports the run that called it, as it would in that run's thread.
        caller = (claim.options or {}).get("caller")
        arguments = self.arguments if step.options.record_args else None
        return StepInfo(
            name=step.name,
            attempt=entry.attempts + 1,
            idempotency_key=caller["idempotency_key"]
            if caller
            else idempotency_key(claim.run, entry.position, step.name, arguments),
            last_heartbeat=codec.decode(entry.heartbeat) if entry.heartbeat else None,
            run_id=uuid.UUID(claim.parent if caller and claim.parent else claim.run),
            run_key=caller["key"] if caller else claim.key,
            workflow=caller["workflow"] if caller else claim.workflow,
            queue=claim.queue,
            position=caller["position"] if caller else entry.position,
            database=self.execution.host.database,
        )

    def perform(self) -> str:
        """Loads the arguments, calls the function and encodes its result."""
        assert self.execution is not None
        if not config().MIDDLEWARE:
            return self._call(self.execution)
        with middleware.around(self.execution.claim.context, self.info):
            return self._call(self.execution)
        raise UsageError(
            f"A middleware swallowed the error of step {self.step.name}. around() must re-raise it."
        )

    def _call(self, execution: Execution) -> str:
        step = self.step
        args, kwargs = codec.decode_call(self.arguments, self._load_row)
        self.arguments_loaded = True
        function = execution.host.function_of(step)
        if step.is_async and function is step.function:
            result = async_to_sync(self._await)(function, args, kwargs)
        else:
            result = function(*args, **kwargs)
        rows: list[Model] = []
        outcome = codec.encode(result, "result", rows)
        if rows:
            starts.require_rows_in(execution.host.database, rows)
        return outcome

    def _load_row(self, model: type[Model], pk: Any) -> Model:
        assert self.execution is not None
        return load_row(
            self.execution.host.database, model, pk, lock=self.step.atomic and self.step.options.lock
        )

    async def _await(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Unlike a thread, a coroutine can be stopped at its timeout."""
        try:
            async with asyncio.timeout(self.step.options.timeout) as limit:
                return await function(*args, **kwargs)
        except TimeoutError:
            if limit.expired():
                raise self.timeout_error() from None
            raise

    def seconds_left(self) -> float:
        options = self.step.options
        limits = ((self.began, options.timeout), (self.last_beat, options.heartbeat_timeout))
        return min(since + limit for since, limit in limits if limit) - time.monotonic()

    def timeout_error(self) -> StepTimeout:
        options = self.step.options
        if options.heartbeat_timeout and time.monotonic() - self.last_beat >= options.heartbeat_timeout:
            return StepTimeout(
                f"Step {self.step.name} sent no heartbeat for {options.heartbeat_timeout:g} s."
            )
        return StepTimeout(f"Step {self.step.name} passed its timeout of {options.timeout:g} s.")

    def beat(self, details: Any) -> None:
        execution = self.execution
        if execution is None:
            return
        text = codec.encode(details, "details")
        _ = self.info  # its last_heartbeat is the earlier attempt's
        with self.lock:
            self.last_beat = time.monotonic()
            if not (self.given_up or execution.unwinding):
                try:
                    self._report(execution, None if details is None else text)
                except Unwind:
                    self.given_up = True
            if self.given_up or execution.unwinding:
                raise Cancelled(f"This attempt of {self.step.name} has been given up.")
            if execution.cancel_pending and self.entry.kind != EntryKind.COMPENSATION:
                raise Cancelled(execution.cancel_reason)

    def _report(self, execution: Execution, details: str | None) -> None:
        # An atomic step's progress is undone with it, so the next attempt must not resume from there.
        keep = details is not None and not self.step.atomic
        if keep:
            self.entry.heartbeat = details
        spent_until = max(self._beats_spent_until, self.last_beat - HEARTBEAT_BURST / HEARTBEATS_PER_SECOND)
        if spent_until > self.last_beat:
            return
        self._beats_spent_until = spent_until + 1 / HEARTBEATS_PER_SECOND
        if keep:
            self.entry.status = EntryStatus.RUNNING
            execution.save(self.entry)
            execution.flush()
        else:
            execution.poll_steering()


def _current_attempt(call: str) -> Attempt:
    attempt = ATTEMPT.get()
    if attempt is None:
        raise UsageError(f"{call} works only inside a step.")
    return attempt


def current_step() -> StepInfo:
    return _current_attempt("current_step()").info


def heartbeat(details: Any = None) -> None:
    """Reports progress. Raises Cancelled once the run is cancelled or this attempt has been given up."""
    _current_attempt("heartbeat()").beat(details)


def as_plain_call(step: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls a step outside a workflow, where current_step() and heartbeat() must still work."""
    attempt = ATTEMPT.get() or Attempt(step, None, Entry(0, EntryKind.STEP, step.name))

    @contextmanager
    def scope() -> Iterator[None]:
        entered = ATTEMPT.set(attempt)
        try:
            yield
        finally:
            ATTEMPT.reset(entered)

    async def coroutine() -> Any:
        with scope():
            return await step.function(*args, **kwargs)

    if step.is_async:
        return coroutine()
    with scope():
        return step.function(*args, **kwargs)
