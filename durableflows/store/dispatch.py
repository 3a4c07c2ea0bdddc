"""Finding what is due and claiming it, for a worker's fetcher and for the test kit."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from durableflows.conf import QueueLimits, config
from durableflows.registry import definitions
from durableflows.store import outbox
from durableflows.store.records import Claim, Json, parse_claims
from durableflows.store.sessions import Session

# A claim locks its limit in every lane that it looks at, so it looks at few.
LANES_PER_CLAIM = 8


class LeaseLost(Exception):
    """The worker's runs have been given to others, and it may claim no more."""


class Lane(NamedTuple):
    queue: str
    workflow: str
    priority: int


@dataclass
class Survey:
    lanes: dict[Lane, float]  # the due time of each one's oldest ready run
    paused: list[str]  # queues, whose lanes are left out
    timer_at: float | None
    inbox_at: float | None
    admissions: bool  # held runs may be due, or will be once the messages are relayed
    messages: bool  # the outbox needs relaying
    now: float
    cost: float  # seconds on the server

    @property
    def next_due_at(self) -> float | None:
        return min((at for at in (self.timer_at, self.inbox_at) if at is not None), default=None)


def survey(session: Session) -> Survey:
    return _survey(session.call("survey", {}))


def _survey(answer: Json) -> Survey:
    answer["admissions"] |= answer["messages"]
    answer["lanes"] = {Lane(*lane): due_at for *lane, due_at in answer["lanes"]}
    return Survey(**answer)


def make_due(session: Session, seen: Survey, on_ended: Callable[[list[str]], None]) -> bool:
    """Does what a survey found waiting to be done before runs can be claimed. True if anything changed."""
    changes = outbox.relay(session, needed=seen.messages)
    if seen.inbox_at is not None and seen.inbox_at <= seen.now:
        delivered = session.call("deliver", {})
        changes += delivered["handled"]
        on_ended(delivered["ended"])
    if seen.timer_at is not None and seen.timer_at <= seen.now:
        changes += session.call("fire_timers", {})
    for lane in seen.lanes:
        if not lane.queue and (known := definitions().get(lane.workflow)):
            changes += session.call(
                "route", {"workflow": known.name, "queue": known.queue, "kind": known.kind}
            )
    if seen.admissions:
        per_key = {name: limits.concurrency_per_key for name, limits in config().QUEUES.items()}
        changes += session.call(
            "admit", {"per_key": {name: limit for name, limit in per_key.items() if limit}}
        )
    return changes > 0


def is_served(lane: Lane, queues: Collection[str] | None) -> bool:
    return bool(lane.queue) and lane.workflow in definitions() and (queues is None or lane.queue in queues)


def limits_of(queue: str) -> QueueLimits | None:
    """The limits that a claim must apply. The one per key is applied earlier, on admission."""
    limits = config().QUEUES.get(queue)
    return limits if limits and (limits.concurrency or limits.rate) else None


def claim_groups(
    lanes: Mapping[Lane, float], served_at: Mapping[str, float] | None = None
) -> list[list[Lane]]:
    """The lanes of each queue and priority, which share a claim. At one priority, queues take turns."""
    served = served_at or {}
    groups: dict[tuple[str, int], list[Lane]] = {}
    for lane in sorted(lanes, key=lambda lane: (-lane.priority, served.get(lane.queue, 0), lanes[lane])):
        groups.setdefault((lane.queue, lane.priority), []).append(lane)
    return [group[:LANES_PER_CLAIM] for group in groups.values()]


def claim(session: Session, worker: str | None, lanes: Mapping[Lane, float], limit: int) -> list[Claim]:
    """Claims from one group of lanes, looking no further back in each than its value."""
    request: Json = {
        "worker": worker,
        "limit": limit,
        "lanes": [[*lane, since] for lane, since in lanes.items()],
    }
    queue = next(iter(lanes)).queue
    if limits := limits_of(queue):
        given = {"queue": queue, "concurrency": limits.concurrency, "rate": limits.rate}
        request |= {name: value for name, value in given.items() if value}
    return _claims(session.call("claim", request))


def claim_at_once(
    session: Session, worker: str, limit: int, on_ended: Callable[[list[str]], None], *, must_survey: bool
) -> tuple[list[Claim], Survey | None]:
    """Delivers what is due, and claims if there is one lane to take from. If it claims none, it surveys."""
    limited = [queue for queue in config().QUEUES if limits_of(queue)]
    request = {"worker": worker, "limit": limit, "limited_queues": limited, "must_survey": must_survey}
    ended, claims, seen = session.call("claim_at_once", request)
    on_ended(ended)
    return _claims(claims), seen and _survey(seen)


def _claims(answer: Json | None) -> list[Claim]:
    if answer is None:
        raise LeaseLost
    return parse_claims(answer)
