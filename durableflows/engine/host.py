"""What the engine needs from whoever runs it."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from asgiref.sync import AsyncToSync
from django.db import DatabaseError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from durableflows.engine import announcements
from durableflows.registry import Definition
from durableflows.store import beginning, history, wire
from durableflows.store.records import Claim, Json
from durableflows.store.sessions import DjangoSession, Session

if TYPE_CHECKING:
    from durableflows.engine.attempt import Attempt
    from durableflows.engine.execution import Execution

T = TypeVar("T")


class ClaimLost(Exception):
    """The run has moved on, and nothing was written."""


class HistoryStale(Exception):
    """The history holds more than this execution knows of, so the run must be replayed."""


def _in_event_loop() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


class Host:
    """Runs everything in the calling thread, on Django's connection. A worker overrides most of this."""

    version = ""  # of the code, as noted on a run that it blocks
    read_only = False

    def __init__(self, database: str, reader: Session | None = None) -> None:
        self.database = database
        self.reader = reader or DjangoSession(database)

    def load_history(self, run: str, position: int) -> history.Page:
        return history.entries_from(self.reader, run, position)

    def write(self, change: Json) -> Json:
        """Returns once the change is durable."""
        if _in_event_loop():  # an async step's heartbeat: the connection belongs to the thread that awaits it
            written: Json = AsyncToSync.executors.current.submit(Host.write, self, change).result()
            return written
        try:
            with transaction.atomic(self.database):
                answer: Json = DjangoSession(self.database).call("checkpoint", change)
        except DatabaseError as error:
            if wire.is_claim_lost(error):
                raise ClaimLost from error
            raise
        return answer

    def finish(self, claim: Claim, change: Json | None) -> None:
        """Writes the change that releases or ends the run, if there is one to write."""
        if change is not None:
            answer = DjangoSession(self.database).call("write", [change])
            announcements.announce_finish(self.database, claim, change, ended=bool(answer["ended"]))

    def should_hand_back(self) -> bool:
        """Asked before each attempt of a step."""
        return False

    def keeps_warm(self, replay_cost: int, wait: float | None) -> bool:
        return False

    def wait_warm(self, claim: Claim, release: Json) -> Claim | None:
        """Releases the run but keeps its stack. Returns its next claim, or None if the stack must go."""
        raise NotImplementedError

    def function_of(self, step: Definition) -> Callable[..., Any]:
        return step.function

    def run_timed(self, attempt: "Attempt", work: Callable[[], T]) -> T:
        """Runs an attempt that has a time limit. A thread cannot give itself up, so here none applies."""
        return work()

    def step_connection(self) -> BaseDatabaseWrapper:
        return connections[self.database]

    def atomic(self, connection: BaseDatabaseWrapper) -> transaction.Atomic:
        return transaction.atomic(self.database)

    def begin(self, connection: BaseDatabaseWrapper, attempt: "Attempt") -> None:
        connection.on_commit(lambda: setattr(attempt, "committed", True))  # ahead of the step's own hooks
        isolation = attempt.step.options.isolation
        if isolation and not connection.savepoint_ids:
            beginning.set_isolation(connection, isolation)

    def commit_step(
        self,
        connection: BaseDatabaseWrapper,
        execution: "Execution",
        attempt: "Attempt",
        outcome: str,
        now: float,
    ) -> Json:
        """Writes an atomic step's checkpoint, as the last statement of its transaction."""
        return self.commit(connection, execution.change(attempt.entry.as_succeeded(outcome, now)))

    def commit(self, connection: BaseDatabaseWrapper, change: Json) -> Json:
        answer: Json = DjangoSession(self.database).call("checkpoint", change)
        return answer

    def recover_connections(self, error: BaseException) -> None:
        """Called after a step has failed."""
