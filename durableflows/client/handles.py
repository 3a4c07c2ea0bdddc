"""A handle reads and steers one run. In workflow code, what it does is recorded and replays."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar
from uuid import UUID

from django.db import connections

from durableflows import codec
from durableflows.client import polling, sending
from durableflows.client.context import async_form, database_for, outside_workflows, recorded
from durableflows.client.explaining import explain
from durableflows.client.histories import Progress, RunHistory, progress_of
from durableflows.durations import Duration
from durableflows.engine import children, replay
from durableflows.engine.attempt import load_row
from durableflows.engine.execution import Execution
from durableflows.engine.mail import WorkflowSignal
from durableflows.engine.scope import EXECUTION, current_execution
from durableflows.exceptions import Refused, RunEnded, RunFailed, RunNotFound, UsageError, WaitTimeout
from durableflows.models import WorkflowRun
from durableflows.options import checked_key
from durableflows.registry import Definition
from durableflows.statuses import InboxKind, RunStatus
from durableflows.store import erasing, rewinding
from durableflows.store.records import Entry
from durableflows.store.sessions import DjangoSession
from durableflows.text import checked_name, is_storable

R = TypeVar("R", covariant=True)


class Handle(Generic[R]):
    def __init__(
        self, run: UUID | str | Entry, database: str, key: str | None = None, *, created: bool = False
    ) -> None:
        self._run = run
        self._entry = run if isinstance(run, Entry) else None  # where the calling workflow awaits it
        self.database = database
        self.key = key
        self.created = created  # False when the key named a run already

    @property
    def id(self) -> UUID:
        if isinstance(self._run, Entry):
            if self._run.start is not None:  # the database gives the id, when the start is written
                execution = current_execution("A child's id")
                execution.require_running("a child's id")
                execution.flush()
            self._run = self._run.child or ""
        if isinstance(self._run, str):
            self._run = UUID(self._run)
        return self._run

    def __repr__(self) -> str:
        run = f"at position {self._entry.position}" if self._entry else self.key or self.id
        return f"<run {run}>"

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Handle) and self.id == other.id)

    def __hash__(self) -> int:
        return hash(self.id)

    def entry_in(self, execution: Execution) -> Entry:
        if self._entry is None:
            if self.database != execution.host.database:
                raise UsageError(
                    f"A workflow can only wait for runs in its own database, not {self.database!r}."
                )
            self._entry = children.watch(execution, str(self.id))
        return self._entry

    def _row(self, *only: str) -> WorkflowRun:
        runs = WorkflowRun.objects.using(self.database)
        try:
            return (runs.only(*only) if only else runs).get(pk=self.id)
        except WorkflowRun.DoesNotExist:
            raise RunNotFound(f"Run {self.id} has been deleted, or its start was rolled back.") from None

    def _loaded(self, text: str) -> Any:
        return codec.decode(text, partial(load_row, self.database))

    # Reading

    def status(self) -> RunStatus:
        return RunStatus(recorded("read status", lambda run: self._row("status").status, str(self.id)))

    def reason(self) -> str:
        """What an open run is waiting for, or why it is blocked."""
        outside_workflows("reason()")
        return explain(self.database, [self._row("status", "reason")])[self.id]

    def history(self) -> RunHistory:
        outside_workflows("history()")
        return RunHistory(self._row())

    def progress(self) -> Progress:
        outside_workflows("progress()")
        return progress_of(self._row("history_start"))

    def result(self, timeout: Duration | None = None) -> R:
        """Raises RunFailed if the run ends any other way. In a workflow, raises the child's own error."""
        execution = EXECUTION.get()
        if execution is None:
            return polling.finish(self._result(timeout))
        result: R = children.gather(execution, [self.entry_in(execution)], timeout=timeout, name="result")[0]
        return result

    async def aresult(self, timeout: Duration | None = None) -> R:  # noqa: ASYNC109
        return await polling.afinish(self._result(timeout))

    def _result(self, timeout: Duration | None) -> polling.Poll[R]:
        pauses, testing = polling.pauses(timeout), polling.DRAIN.get() is not None
        while (run := self._row("workflow", "key", "status", "result", "error", "ended_at")).ended_at is None:
            in_transaction = connections[self.database].in_atomic_block and not testing
            if in_transaction and DjangoSession(self.database).call("is_uncommitted", {"run": str(self.id)}):
                raise UsageError(
                    f"Run {run} is not committed yet, so no worker can see it and result() would wait for ever. "
                    "Call it after the transaction; in a test, use the `flows` fixture and drain() first."
                )
            pause = None if testing else next(pauses, None)
            if pause is None:
                cause = codec.decode_error(run.error) if run.error else None
                raise WaitTimeout(f"Run {run} is still {run.status}. {self.reason()}".strip()) from cause
            yield pause
        if run.status != RunStatus.SUCCEEDED:
            error = codec.describe_error(run.error or "")
            raise RunFailed(f"Run {run} {run.status}: {error.type}: {error.message}") from codec.decode_error(
                run.error or ""
            )
        result: R = self._loaded(run.result or "null")
        return result

    def query(self, name: str, *args: Any) -> Any:
        """Replays the history in this process and calls the on_query() handler. Needs no worker."""
        copies = codec.decode_call(codec.encode_call(args, {}))[0]
        return self._loaded(self.query_encoded(name, lambda handler: copies))

    def query_encoded(self, name: str, arguments: Callable[[Any], Sequence[Any]]) -> str:
        """For callers that make the arguments from the handler's annotations and show the answer as text."""
        outside_workflows("query()")
        return replay.query(self._row(), self.database, name, arguments)

    # Talking

    def signal(
        self, name: str | WorkflowSignal[Any], payload: Any = None, dedupe: str | int | UUID | None = None
    ) -> bool:
        """False if the run has had a signal with this `dedupe` before."""
        return sending.send_signal(self.id, name, payload, dedupe=dedupe, database=self.database)

    def ask(self, name: str | WorkflowSignal[Any], payload: Any = None, timeout: Duration | None = 30) -> Any:
        """Sends a signal that the run's on_ask() handler validates and answers."""
        outside_workflows("ask()")
        return polling.finish(self._ask(name, payload, timeout))

    async def aask(
        self,
        name: str | WorkflowSignal[Any],
        payload: Any = None,
        timeout: Duration | None = 30,  # noqa: ASYNC109
    ) -> Any:
        return await polling.afinish(self._ask(name, payload, timeout))

    def _ask(
        self, name: str | WorkflowSignal[Any], payload: Any, timeout: Duration | None
    ) -> polling.Poll[Any]:
        return self._loaded((yield from sending.ask(self.database, self.id, name, payload, timeout)))

    # Steering

    def cancel(self, reason: str = "The run was cancelled.") -> bool:
        """Raises Cancelled in the workflow, once. False if the run has ended already."""
        return sending.steer(self.database, self.id, InboxKind.CANCEL, reason)

    def terminate(self, reason: str = "The run was terminated.") -> bool:
        """Ends the run with no clean-up. False if it has ended already."""
        return sending.steer(self.database, self.id, InboxKind.TERMINATE, reason)

    def pause(self, reason: str = "Paused.") -> None:
        """A step that is running finishes first."""
        self._steer_open(InboxKind.PAUSE, reason)

    def resume(self) -> None:
        """Lets a paused run go on, or tries a blocked one again."""
        self._steer_open(InboxKind.RESUME, "")

    def _steer_open(self, kind: InboxKind, reason: str) -> None:
        if not sending.steer(self.database, self.id, kind, reason):
            raise RunEnded(f"Run {self.id} has ended, so it cannot {kind.value}.")

    def retry(self) -> None:
        """Continues a failed run at what failed, or tries a blocked one again."""
        outside_workflows("retry()")
        if self.status() == RunStatus.BLOCKED:
            self.resume()
        else:
            rewinding.retry(self.database, self.id)

    def fork(self, from_step: int | str | Definition, *, key: str | None = None) -> "Handle[R]":
        """A new run on a copy of the history before this position, or before the first call of this step."""
        outside_workflows("fork()")
        if isinstance(from_step, Definition):
            from_step = from_step.name
        point = from_step if isinstance(from_step, int) else checked_name(from_step, "from_step")
        key = None if key is None else checked_key(key)
        return Handle(
            rewinding.fork(self.database, self._row(), point, key), self.database, key, created=True
        )

    def delete(self) -> None:
        """Erases an ended run with its history, children and signals, and frees its key."""
        outside_workflows("delete()")
        if not erasing.erase(self.database, [self.id]):
            run = self._row()
            obstacle = "has a child that is still open" if run.ended_at else f"is still {run.status}"
            raise Refused(f"Run {run} {obstacle}. Wait for it to end, or terminate it first.")

    astatus = async_form(status)
    areason = async_form(reason)
    ahistory = async_form(history)
    aprogress = async_form(progress)
    aquery = async_form(query)
    asignal = async_form(signal)
    acancel = async_form(cancel)
    aterminate = async_form(terminate)
    apause = async_form(pause)
    aresume = async_form(resume)
    aretry = async_form(retry)
    afork = async_form(fork)
    adelete = async_form(delete)


def get_handle(key_or_id: str | int | UUID, *, database: str | None = None) -> Handle[Any]:
    alias = database_for(database)

    def look_up(wanted: str) -> dict[str, Any]:
        found = DjangoSession(alias).call("look_up", {"to": wanted}) if is_storable(wanted) else None
        if found is None:
            raise RunNotFound(f"No run has the key or id {wanted[:255]!r}.")
        return dict(found)

    found = recorded("find run", look_up, str(key_or_id))
    return Handle(found["id"], alias, found["key"])


aget_handle = async_form(get_handle)
