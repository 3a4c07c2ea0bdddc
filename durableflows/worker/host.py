"""The engine's host inside a worker process, for one claim."""

import contextvars
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, TypeVar

from django.db.backends.base.base import BaseDatabaseWrapper

from durableflows.engine.attempt import Attempt
from durableflows.engine.execution import Execution
from durableflows.engine.host import Host
from durableflows.store import beginning, transactions, wire
from durableflows.store.records import Claim, Json
from durableflows.worker import lending
from durableflows.worker.pool import WARM_SECONDS, Seat

if TYPE_CHECKING:
    from durableflows.worker.process import WorkerProcess

T = TypeVar("T")
# A shorter history replays faster than a thread changes hands.
MIN_WARM_ENTRIES = 20
_serial = itertools.count()


class WorkerHost(Host):
    def __init__(self, process: "WorkerProcess", seat: Seat, claim: Claim) -> None:
        super().__init__(process.setup.database, process.reader)
        self.version = process.setup.version
        self.process = process
        self.claim: Claim | None = claim  # None once released
        self.next_claim: Claim | None = None  # one that this stack cannot serve
        self.connections: lending.Connections | None = process.lender.borrow()
        self._seat = seat

    def write(self, change: Json) -> Json:
        return self.process.writer.write(change, self.process.lender.make_room)

    def finish(self, claim: Claim, change: Json | None) -> None:
        if self.claim is not None:
            self.claim = None
            self.process.finish(claim, change)

    def return_connections(self) -> None:
        lent, self.connections = self.connections, None
        if lent is not None:
            self.process.lender.give_back(lent)

    def should_hand_back(self) -> bool:
        return self.process.stopping

    def keeps_warm(self, replay_cost: int, wait: float | None) -> bool:
        return replay_cost >= MIN_WARM_ENTRIES and (wait or 0) < WARM_SECONDS and not self.process.stopping

    def wait_warm(self, claim: Claim, release: Json) -> Claim | None:
        self.return_connections()
        resumed = self.process.pool.wait_warm(self._seat, claim.run, lambda: self.finish(claim, release))
        self.connections = self.process.lender.borrow()
        if resumed and (resumed.revision, resumed.history_start) != (claim.revision, claim.history_start):
            self.next_claim, resumed = resumed, None
        self.claim = resumed
        return resumed

    def step_connection(self) -> BaseDatabaseWrapper:
        assert self.connections is not None
        return self.connections[self.database]

    def atomic(self, connection: BaseDatabaseWrapper) -> transactions.StepBlock:
        return transactions.StepBlock(connection)

    def begin(self, connection: BaseDatabaseWrapper, attempt: Attempt) -> None:
        process, driver, isolation = self.process, connection.connection, attempt.step.options.isolation
        # With no pooler and no timeout, the connection's own name and pid say whose transaction it is.
        needs_tag = attempt.tag or not process.is_direct
        if needs_tag or isolation or not beginning.begins_with_first_statement(driver, process.tag):
            beginning.begin(
                connection, attempt.tag or f"{process.tag}#{driver.pgconn.backend_pid}", isolation
            )

    def commit_step(
        self,
        connection: BaseDatabaseWrapper,
        execution: Execution,
        attempt: Attempt,
        outcome: str,
        now: float,
    ) -> Json:
        entry = attempt.entry
        if entry.recorded or execution.unwritten or execution.effects:
            answer = transactions.checkpoint_and_commit(
                connection, execution.change(entry.as_succeeded(outcome, now))
            )
        else:
            answer = transactions.commit_first_success(connection, execution.claim, entry, outcome, now)
        attempt.committed = True
        return answer

    def recover_connections(self, error: BaseException) -> None:
        if self.connections is not None and wire.needs_new_connection(error):
            # The spare ones lead to the same lost, full or demoted server.
            lending.close(self.connections)
            self.process.lender.close_spare(idle_for=0)
        self.return_connections()
        self.connections = self.process.lender.borrow()

    def run_timed(self, attempt: Attempt, work: Callable[[], T]) -> T:
        """Runs the attempt in a thread of its own, so that this one can go on without it."""
        lent, outcome = self.connections or {}, Future[T]()
        attempt.tag = f"{self.process.tag} {next(_serial) % 10**10}."

        def run() -> None:
            lending.use(lent)
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True)
        thread.start()
        while not wait([outcome], min(attempt.seconds_left(), 3600)).done:
            with attempt.lock:
                attempt.given_up = attempt.seconds_left() <= 0 and not attempt.committing
            if attempt.given_up:
                self._abandon(attempt, thread, outcome, lent)
                raise attempt.timeout_error()
            if attempt.committing:  # too late to give up: its outcome is being recorded
                break
        return outcome.result()

    def _abandon(
        self, attempt: Attempt, thread: threading.Thread, outcome: Future[T], lent: lending.Connections
    ) -> None:
        assert self.claim is not None
        process = self.process
        self.connections = process.lender.borrow()
        if attempt.step.atomic:
            process.reader.call("end_transactions", {"tag": attempt.tag})
        process.abandoned.add(thread, self.claim)

        def returned(_: object) -> None:
            lending.close(lent)
            process.abandoned.remove(thread)

        outcome.add_done_callback(returned)
