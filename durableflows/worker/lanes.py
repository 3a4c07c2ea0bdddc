"""What a fetcher believes is ready, between surveys."""

import time
from collections.abc import Collection

from durableflows.registry import definitions
from durableflows.store import dispatch
from durableflows.store.dispatch import Lane, Survey
from durableflows.store.records import Claim
from durableflows.worker.outages import log

# A run that commits after this long is behind the cursor, and is found by the next survey.
LOOK_BACK = 1.0
CHEAP_SURVEY = 0.002
SURVEY_SHARE = 1 / 25
MAX_SURVEY_PAUSE = 5.0


class Lanes:
    """While an old snapshot keeps dead rows in the claim index, a survey has to walk over all of them.

    Surveys are then rationed to a share of the time, and claims go on from a cursor in each lane.
    """

    def __init__(self, queues: Collection[str] | None) -> None:
        self.cursors: dict[Lane, float] = {}
        self.served_at: dict[str, float] = {}  # by queue
        self.survey_allowed_at = 0.0
        self._queues = queues
        self._last_cost = 0.0
        self._reported: set[str] = set()

    @property
    def may_survey(self) -> bool:
        return time.monotonic() >= self.survey_allowed_at

    @property
    def is_rationed(self) -> bool:
        return self.survey_allowed_at > 0

    def note_survey(self, seen: Survey) -> None:
        cost, self._last_cost = min(seen.cost, self._last_cost), seen.cost  # one slow survey is noise
        rationed = cost > CHEAP_SURVEY
        self.survey_allowed_at = (
            time.monotonic() + min(cost / SURVEY_SHARE, MAX_SURVEY_PAUSE) if rationed else 0
        )
        found = {lane: due for lane, due in seen.lanes.items() if dispatch.is_served(lane, self._queues)}
        recent = seen.now - LOOK_BACK
        # An empty lane may fill before the next survey. That of a paused queue must not be tried.
        kept = [lane for lane in self.cursors if rationed and lane.queue not in seen.paused]
        self.cursors = dict.fromkeys(kept, recent) | {lane: due - 0.001 for lane, due in found.items()}
        self.served_at = {lane.queue: self.served_at.get(lane.queue, 0) for lane in self.cursors}
        for lane in seen.lanes:
            if lane.workflow not in definitions() and lane.workflow not in self._reported:
                self._reported.add(lane.workflow)
                log.warning(
                    "This worker does not know %r. Its runs stay queued for one that does.", lane.workflow
                )

    def note_claims(self, claims: list[Claim]) -> None:
        for claim in claims:
            lane = Lane(claim.queue, claim.workflow, claim.priority)
            self.served_at[lane.queue] = claim.received_at
            if lane in self.cursors:
                self.cursors[lane] = min(claim.due_at - 0.001, claim.claimed_at - LOOK_BACK)
