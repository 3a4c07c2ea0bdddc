"""Stands for the workers during one drain(), advance() or run(), and moves the clock from timer to timer."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import Context
from functools import partial
from typing import Any, TypeVar

from django.db import connections

from durableflows import signals
from durableflows.client import polling
from durableflows.engine import announcements
from durableflows.schedules import firing
from durableflows.store import dispatch
from durableflows.store.records import Claim
from durableflows.store.sessions import DjangoSession
from durableflows.store.testing import rate_limit_ends_at
from durableflows.testing import commits
from durableflows.testing.crashes import CrashPlan
from durableflows.testing.host import KitHost
from durableflows.testing.mocks import Mocks

T = TypeVar("T")
# Asked whenever nothing is due, with the seconds until something is. It moves the clock, or says False.
Skip = Callable[[float | None], bool]
# Many runs are no sign of a loop, but runs that start runs can be one.
CLAIMS_PER_WAKEUP = 25


class Driver:
    def __init__(
        self, database: str, mocks: Mocks, crash_plan: CrashPlan | None, max_wakeups: int, skip: Skip
    ) -> None:
        self.database = database
        self.mocks = mocks
        self.crash_plan = crash_plan
        self.commits_for_real = not connections[database].in_atomic_block
        self.keeps_a_run_warm = False
        self.failure: Exception | None = None  # raised once no workflow code is there to catch it
        self._max_wakeups = max_wakeups
        self._session = DjangoSession(database)
        self._drain = polling.DRAIN.get()
        self._claims = self._all_claims(skip)

    def drive(self) -> None:
        with commits.as_on_a_worker():
            self._in_clean_context(self._advance_all, None)
        if self.failure:
            raise self.failure

    def go_on_until_claimed(self, run: str, release: Callable[[], None]) -> Claim | None:
        """Runs the others on top of this run's stack, so that waking it needs no replay."""
        self.keeps_a_run_warm = True
        try:
            self._in_clean_context(release)
            return self._in_clean_context(self._advance_all, run)
        except Exception as error:
            self.failure = error
            return None
        finally:
            self.keeps_a_run_warm = False

    def require_within_limit(self, count: int, what: str, scale: int = 1) -> None:
        if count > self._max_wakeups * scale:
            self.failure = self.failure or AssertionError(
                f"{what} more than {self._max_wakeups * scale:,} times in one call, so it may never end. "
                "Look for a frequent schedule, an endless loop or Retry(attempts=None), and advance() by less. "
                "If that much is meant, raise flows.max_wakeups."
            )

    def _in_clean_context(self, function: Callable[..., T], *args: Any) -> T:
        """What the test has activated, such as a language or a tenant, a worker would not have."""
        context = Context()
        context.run(polling.DRAIN.set, self._drain)
        return context.run(function, *args)

    def _advance_all(self, until_run: str | None) -> Claim | None:
        for claim in self._claims:
            if claim.run == until_run:
                return claim
            self._in_clean_context(KitHost(self).advance, claim)
        return None

    def _all_claims(self, skip: Skip) -> Iterator[Claim]:
        ended = partial(announcements.send, signals.run_ended, self.database)
        continuations: Counter[str] = Counter()
        history_starts: dict[str, int] = {}
        claims = skips = 0
        while not self.failure:
            seen = dispatch.survey(self._session)
            if dispatch.make_due(self._session, seen, ended):
                continue
            if claim := self._claim(seen):
                yield claim
                claims += 1
                self.require_within_limit(claims, "A run was started or woken", CLAIMS_PER_WAKEUP)
                if history_starts.setdefault(claim.run, claim.history_start) != claim.history_start:
                    history_starts[claim.run] = claim.history_start
                    continuations[claim.run] += 1
                    self.require_within_limit(
                        continuations[claim.run], f"Run {claim.workflow} continued as new"
                    )
                continue
            tick_at = firing.next_due_at(self.database)
            if tick_at is not None and tick_at <= seen.now:
                firing.fire_due(self.database)
                if firing.next_due_at(self.database) != tick_at:
                    continue
            moments = (seen.timer_at, seen.inbox_at, tick_at, *self._rate_limits_end_at(seen))
            due_at = min((at for at in moments if at is not None and at >= seen.now), default=None)
            if not skip(None if due_at is None else max(due_at - self._session.call("clock", {}), 0)):
                return
            skips += 1
            self.require_within_limit(skips, "The clock moved on to the next timer")

    def _claim(self, seen: dispatch.Survey) -> Claim | None:
        lanes = {lane: due_at - 1 for lane, due_at in seen.lanes.items() if dispatch.is_served(lane, None)}
        for group in dispatch.claim_groups(lanes):
            if claims := dispatch.claim(self._session, None, {lane: lanes[lane] for lane in group}, 1):
                return claims[0]
        return None

    def _rate_limits_end_at(self, seen: dispatch.Survey) -> list[float]:
        limited = {lane.queue for lane in seen.lanes if dispatch.limits_of(lane.queue)}
        return [rate_limit_ends_at(connections[self.database], queue) for queue in limited]
