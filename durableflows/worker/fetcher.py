"""The loop that keeps a worker's threads supplied with claims."""

import threading
import time
from typing import TYPE_CHECKING

import psycopg

from durableflows.conf import config
from durableflows.store import dispatch
from durableflows.store.records import Claim, parse_claims
from durableflows.worker.lanes import Lanes
from durableflows.worker.outages import Outage, log

if TYPE_CHECKING:
    from durableflows.worker.process import WorkerProcess

MAX_CLAIM = 128
# Runs are claimed ahead of a free thread only as far as recent speed says they will start this soon.
AHEAD_SECONDS = 0.15
MAX_AHEAD = 96
STALE_CLAIM = 0.4
# A hint may have been skipped while another was on its way, so look again this soon, then ever later.
FIRST_LOOK_AGAIN = 0.01
SATURATED_LOOK = 0.1
UNBLOCK_INTERVAL = 2.0


class Fetcher:
    def __init__(self, process: "WorkerProcess") -> None:
        self._process = process
        self._pool = process.pool
        self._session = process.setup.session(process.tag)
        self._lanes = Lanes(process.setup.queues)
        self._outage = Outage("fetcher")
        self._woken = threading.Event()
        self._look_again = FIRST_LOOK_AGAIN
        self._next_due_at: float | None = None  # on this host's monotonic clock
        self._speed_since, self._completed_then, self._ahead = time.monotonic(), 0, 0
        self._unblock_at = self._reconcile_at = 0.0
        self._pause = 0.0
        self._saturated = False  # ready runs are waiting for room here
        self._caught_up = False  # the last look left nothing that should go ahead of the next run to come
        self._survey_skipped = False
        self.found_nothing = False  # in a survey that has just been made

    def wake(self) -> None:
        self._woken.set()

    def hint(self) -> None:
        """Something may be due. A worker that has its hands full looks when it next has room, or soon."""
        self._look_again = FIRST_LOOK_AGAIN
        if not self._saturated:
            self._woken.set()

    def room_freed(self) -> None:
        if self._saturated:
            self._woken.set()

    def step(self) -> None:
        """Looks for work once."""
        self._woken.clear()
        self.found_nothing = False
        try:
            self._tidy()
            self._pause = self._fetch()
        except psycopg.Error as error:
            self._reconcile_at = 0  # a claim may have committed without its answer
            self._pause = self._outage.failed(error)
        else:
            self._outage.over()

    def wait(self) -> None:
        if self._saturated and not self._pool.runs_low:
            self._woken.clear()  # by threads whose room the last claim has filled since
            if self._pool.runs_low:
                return
        if self._pause > 0:
            self._woken.wait(self._pause)

    def claim_suspect(self) -> list[Claim]:
        return parse_claims(self._session.call("claim_suspect", {"worker": self._process.id}))

    def _fetch(self) -> float:
        """Returns how long to wait, unless woken."""
        changed = surveyed = False
        caught_up, self._caught_up = self._caught_up, False
        if self._lanes.may_survey:
            surveyed, seen = True, self._claim_at_once() if caught_up else dispatch.survey(self._session)
            self._survey_skipped = seen is None
            if seen is None:
                self._caught_up = True
                return self._next_look(surveyed=True)
            if changed := dispatch.make_due(self._session, seen, self._process.announce_ended):
                seen = dispatch.survey(self._session)
            self._lanes.note_survey(seen)
            due_at = seen.next_due_at
            # What stays due though nothing changed is locked by someone else, and is looked at again.
            is_news = due_at is not None and (due_at > seen.now or changed)
            self._next_due_at = time.monotonic() + due_at - seen.now if due_at and is_news else None
            changed = changed and (seen.admissions or any(not lane.queue for lane in seen.lanes))
            self.found_nothing = not (self._lanes.cursors or changed or (due_at and due_at <= seen.now))

        # Set before the threads are counted, so that one that is freed later wakes this loop.
        self._saturated = self._claim()
        self._caught_up = not (changed or self._saturated or self._lanes.is_rationed)
        if changed or (self._saturated and self._free_threads > 0):
            return 0
        return self._next_look(surveyed=surveyed)

    def _claim_at_once(self) -> dispatch.Survey | None:
        """Spares a new run the wait for a survey, but never skips two in a row: timers could starve."""
        process, room = self._process, min(self._free_threads, MAX_CLAIM)
        if room <= 0 or (self._next_due_at is not None and self._next_due_at <= time.monotonic()):
            return dispatch.survey(self._session)
        claims, seen = dispatch.claim_at_once(
            self._session, process.id, room, process.announce_ended, must_survey=self._survey_skipped
        )
        self._accept(claims)
        return seen

    def _accept(self, claims: list[Claim], *, first: bool = False) -> None:
        if claims:
            self._process.accept(claims, first=first)
            self._lanes.note_claims(claims)
            self._look_again = FIRST_LOOK_AGAIN

    def _next_look(self, *, surveyed: bool) -> float:
        now, pause = time.monotonic(), min(self._look_again, config().POLL_INTERVAL)
        self._look_again = pause * 2
        if self._saturated:
            pause = min(SATURATED_LOOK, config().POLL_INTERVAL)
        for lane in self._lanes.cursors:  # ready runs that a limit, or another worker's lock, kept back
            limits = dispatch.limits_of(lane.queue)
            if limits and limits.rate:
                pause = min(pause, max(0.5 / limits.rate, 0.01), 0.04 if limits.rate > 1 else pause)
        survey_wanted_at = self._next_due_at if surveyed else now
        if survey_wanted_at is not None:
            pause = min(pause, max(survey_wanted_at, self._lanes.survey_allowed_at) - now)
        return pause

    @property
    def _free_threads(self) -> int:
        """Negative by the claims that wait for one."""
        return self._pool.size - self._pool.active - len(self._pool.backlog)

    def _claim(self) -> bool:
        """Returns whether ready runs may be left that only a lack of room kept back."""
        self._measure_speed()
        left_some = False
        for group in dispatch.claim_groups(self._lanes.cursors, self._lanes.served_at):
            room = min(self._free_threads + self._ahead, MAX_CLAIM)
            # A limit counts claims, so a limited queue's runs are claimed only to start next.
            is_limited = dispatch.limits_of(group[0].queue) is not None
            if is_limited:
                room = min(room, self._pool.size)
            if room <= 0:
                return True
            claims = dispatch.claim(
                self._session, self._process.id, {lane: self._lanes.cursors[lane] for lane in group}, room
            )
            self._accept(claims, first=is_limited)
            if claims:
                left_some = left_some or len(claims) == room or len(group) == dispatch.LANES_PER_CLAIM
        return left_some

    def _measure_speed(self) -> None:
        now, pool = time.monotonic(), self._pool
        if (elapsed := now - self._speed_since) >= AHEAD_SECONDS:
            self._ahead = min(
                int((pool.completed - self._completed_then) * AHEAD_SECONDS / elapsed), MAX_AHEAD
            )
            self._speed_since, self._completed_then = now, pool.completed
            pool.refill_below = self._ahead // 4

    def _tidy(self) -> None:
        process, now = self._process, time.monotonic()
        for claim in self._pool.withdraw(older_than=STALE_CLAIM):
            process.finish(claim, claim.handed_back(untouched=True))
        if now >= self._reconcile_at:
            answer = self._session.call("free", {"worker": process.id, "keep": process.owned.copy()})
            self._reconcile_at = now + config().LEASE
            if answer["done"]:  # the worker's row is gone
                raise dispatch.LeaseLost
            if answer["freed"]:
                log.warning("Handed back %s runs whose claim or release went unanswered.", answer["freed"])
        if now >= self._unblock_at:
            if retried := self._session.call(
                "unblock", process.setup.scope() | {"version": process.setup.version}
            ):
                log.info("Trying %s blocked runs again under this code.", retried)
            self._unblock_at = 0 if retried else now + UNBLOCK_INTERVAL
            process.lender.close_spare()
