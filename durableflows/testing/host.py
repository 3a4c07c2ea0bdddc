"""The engine's host in a test: it replays between steps, calls mocks, and crashes on request."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from django.db.backends.base.base import BaseDatabaseWrapper

from durableflows.engine.attempt import Attempt
from durableflows.engine.execution import Execution
from durableflows.engine.executor import execute
from durableflows.engine.host import ClaimLost, Host
from durableflows.registry import Definition, lookup
from durableflows.statuses import RunKind
from durableflows.store.records import Claim, Json
from durableflows.testing.crashes import Crash

if TYPE_CHECKING:
    from durableflows.testing.driver import Driver

# A longer history is replayed each time it has doubled, which keeps the whole cost linear.
ALWAYS_REPLAYED_ENTRIES = 50
_NO_TOKEN = -2


class KitHost(Host):
    """Serves one claim."""

    def __init__(self, driver: "Driver") -> None:
        super().__init__(driver.database)
        self._driver = driver
        self._crashed = False
        self._failures = 0

    def advance(self, claim: Claim) -> None:
        """Replays under the one claim, so that a replay spends no rate limit and loses no turn."""
        definition = lookup(claim.workflow)
        while True:
            self._execution = execution = Execution(self, claim, definition)
            self._attempted = self._replaying = False
            self._replayed_length: int | None = None
            execute(execution)
            claim, change = execution.claim, execution.last_change
            if change is None or not self._replays_before(change):
                break
            entries = {part: value for part, value in change.items() if part not in ("release", "ending")}
            try:
                execution.heed(self.write(entries))
            except ClaimLost:
                break
            steering = {"cancel": execution.cancel_reason, "stop": execution.stop_wanted}
            claim = replace(claim, unstarted=False, steering=steering)
        self.finish(claim, change)

    # Replaying

    def _length(self) -> int:
        return self._execution.history.position - self._execution.claim.history_start

    def _replay_is_due(self) -> bool:
        return self._length() <= ALWAYS_REPLAYED_ENTRIES or self._length() >= 2 * (self._replayed_length or 0)

    def _has_news(self) -> bool:
        return self._attempted and self._execution.definition.kind == RunKind.WORKFLOW

    def _replays_before(self, change: Json) -> bool:
        if self._crashed or self._driver.failure or not self._has_news():
            return False
        is_waiting = change.get("release", {}).get("state") == "waiting"
        return self._replaying or "ending" in change or (is_waiting and self._replay_is_due())

    def should_hand_back(self) -> bool:
        if self._crashed or self._driver.failure:
            return True
        if self._replayed_length is None:
            self._replayed_length = self._length()
        self._replaying = self._has_news() and self._replay_is_due()
        self._attempted = True
        return self._replaying

    def keeps_warm(self, replay_cost: int, wait: float | None) -> bool:
        if self._replayed_length is None:
            self._replayed_length = replay_cost
        return not (self._replay_is_due() or self._crashed or self._driver.keeps_a_run_warm)

    def wait_warm(self, claim: Claim, release: Json) -> Claim | None:
        return self._driver.go_on_until_claimed(claim.run, lambda: self.finish(claim, release))

    # Steps

    def function_of(self, step: Definition) -> Callable[..., Any]:
        return self._driver.mocks.function_for(step.name) or step.function

    def begin(self, connection: BaseDatabaseWrapper, attempt: Attempt) -> None:
        if self._driver.commits_for_real:
            super().begin(connection, attempt)  # a savepoint cannot have an isolation level

    def recover_connections(self, error: BaseException) -> None:
        self._failures += 1
        self._driver.require_within_limit(
            self._failures, f"Run {self._execution.claim.workflow} retried a step"
        )

    # Crashing

    def _crash_at(self, change: Json) -> tuple[Crash | None, Json]:
        """A crashed worker's writes are fenced off, exactly as they are once its runs have been rescued."""
        plan = self._driver.crash_plan
        crash = None if plan is None or self._crashed else plan.reach(self._execution.claim, change)
        fenced = self._crashed or crash is Crash.BEFORE
        self._crashed = self._crashed or crash is not None
        return crash, change | {"token": _NO_TOKEN} if fenced else change

    def write(self, change: Json) -> Json:
        crash, change = self._crash_at(change)
        answer = super().write(change)
        if crash:
            raise ClaimLost
        return answer

    def commit(self, connection: BaseDatabaseWrapper, change: Json) -> Json:
        crash, change = self._crash_at(change)
        if crash:
            connection.run_on_commit.clear()  # they lived only in the worker's memory
        return super().commit(connection, change)

    def finish(self, claim: Claim, change: Json | None) -> None:
        if change is not None and not self._crashed:
            crash, change = self._crash_at(change)
            if crash is None:
                super().finish(claim, change)
                return
            self.reader.call("write", [change])
        if self._crashed:
            super().finish(claim, claim.handed_back())  # refused if the run was released already
