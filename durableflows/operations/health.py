"""How the engine is doing, and why not. The cost does not grow with ended or sleeping runs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from django.db.models.functions import Now

from durableflows.conf import config
from durableflows.durations import Duration, seconds
from durableflows.models import Queue, Worker
from durableflows.statuses import RunKind
from durableflows.store.records import Json
from durableflows.store.sessions import DjangoSession
from durableflows.text import utc

COUNT_CAP = 10_000
THROUGHPUT_ROWS = 2500  # past about this many endings, a sample is read
OLD_SNAPSHOT_SECONDS = 300
OLD_SNAPSHOT_TRANSACTIONS = 100_000  # for a holder whose start is not known
PROBLEM_CODES = (
    "no_worker",
    "unserved_queue",
    "unknown_workflow",
    "blocked_runs",
    "held_outbox",
    "old_snapshot",
)
_SHARES = 256


@dataclass(frozen=True)
class Count:
    """Prints as "12", or as "10,000+" where counting stopped."""

    value: int
    capped: bool = False

    def __str__(self) -> str:
        return f"{self.value:,}{'+' if self.capped else ''}"

    def __bool__(self) -> bool:
        return bool(self.value)


@dataclass(frozen=True)
class QueueHealth:
    name: str  # empty for runs started from SQL that no worker has routed yet
    backlog: Count  # due, and waiting for a worker
    held: Count  # due, and waiting behind other runs of their key
    oldest_wait: float | None  # seconds, of the backlog
    running: int
    paused: bool
    served: bool  # a live worker takes it


@dataclass(frozen=True)
class Problem:
    code: str  # one of PROBLEM_CODES
    message: str
    queue: str | None = None
    workflow: str | None = None


@dataclass(frozen=True)
class Health:
    workers: list[Worker]
    queues: list[QueueHealth]
    blocked: Count
    problems: list[Problem]


@dataclass(frozen=True)
class Bucket:
    start: datetime
    succeeded: int
    failed: int
    estimated: bool  # from a random sample of the runs


class _Due(NamedTuple):
    queue: str
    workflow: str
    runs: int
    since: float | None


def _count(value: int, capped: bool = False) -> Count:
    return Count(min(value, COUNT_CAP), capped or value >= COUNT_CAP)


def live_workers(database: str) -> list[Worker]:
    return list(Worker.objects.using(database).filter(expires_at__gt=Now()).order_by("host", "pid"))


def health(database: str) -> Health:
    session = DjangoSession(database)
    seen = session.call("backlog", {"cap": COUNT_CAP})
    workers = live_workers(database)
    claiming = [worker for worker in workers if not worker.stopping]
    paused = set(Queue.objects.using(database).filter(paused=True).values_list("name", flat=True))
    due = [_Due(*lane) for lane in seen["due"] + seen["overdue"]]

    names = {*seen["queues"], *config().QUEUES, *paused, *(n for each in workers for n in each.queues or ())}
    queues = [_queue(name, seen, due, name in paused, claiming) for name in sorted(names)]
    queues = [queue for queue in queues if queue.name or queue.backlog]
    blocked = _count(sum(group["runs"] for group in seen["blocked"]))
    holders = session.call(
        "snapshot_holders", {"seconds": OLD_SNAPSHOT_SECONDS, "transactions": OLD_SNAPSHOT_TRANSACTIONS}
    )
    problems = [
        *_unserved(queues, [lane for lane in due if lane.queue not in paused], claiming),
        *(_blocked(group, blocked.capped) for group in seen["blocked"]),
        *map(_old_snapshot, holders[:3]),
    ]
    return Health(workers, queues, blocked, problems)


def _takes(worker: Worker, queue: str) -> bool:
    return not queue or worker.queues is None or queue in worker.queues


def _queue(name: str, seen: Json, due: list[_Due], paused: bool, workers: list[Worker]) -> QueueHealth:
    lanes = [lane for lane in due if lane.queue == name]
    keyed = [(held, read) for queue, held, read in seen["held"] if queue == name]
    oldest = min((lane.since for lane in lanes if lane.since is not None), default=None)
    more_overdue = sum(runs for _, _, runs, _ in seen["overdue"]) >= COUNT_CAP
    return QueueHealth(
        name=name,
        backlog=_count(sum(lane.runs for lane in lanes), more_overdue),
        held=_count(sum(held for held, _ in keyed), any(read >= COUNT_CAP for _, read in keyed)),
        oldest_wait=None if oldest is None else max(seen["now"] - oldest, 0),
        running=seen["running"].get(name, 0),
        paused=paused,
        served=any(_takes(worker, name) for worker in workers),
    )


def _unserved(queues: list[QueueHealth], due: list[_Due], workers: list[Worker]) -> Iterator[Problem]:
    if not workers:
        yield Problem("no_worker", "No worker is running. Start one with manage.py run_workflow_worker.")
    for queue in queues:
        if queue.name and (queue.backlog or queue.held) and not queue.served and not queue.paused:
            yield Problem(
                "unserved_queue",
                f"No live worker takes queue {queue.name!r} ({queue.backlog or queue.held} due). "
                "Start one that has it in --queues.",
                queue=queue.name,
            )
    waiting: Counter[tuple[str, str]] = Counter()
    for lane in due:
        waiting[lane.queue, lane.workflow] += lane.runs
    for (name, workflow), runs in waiting.items():
        takers = [worker for worker in workers if _takes(worker, name)]
        if takers and not any(workflow in worker.workflows for worker in takers):
            where = f" on queue {name!r}" if name else ""
            yield Problem(
                "unknown_workflow",
                f"No live worker{where} knows {workflow} ({_count(runs)} due). "
                "Deploy its code, or terminate those runs.",
                queue=name,
                workflow=workflow,
            )


def _blocked(group: Json, capped: bool) -> Problem:
    runs, workflow = Count(group["runs"], capped), group["workflow"]
    example = f"Run {group['run']}: {group['reason']}"
    if group["kind"] == RunKind.DELIVERY:
        message = f"Deliveries to {workflow} are stuck ({runs}), and hold back their keys. {example}"
        return Problem("held_outbox", message, workflow=workflow)
    return Problem("blocked_runs", f"Runs of {workflow} are blocked ({runs}). {example}", workflow=workflow)


def _old_snapshot(holder: Json) -> Problem:
    name = holder["name"]
    remedy = {
        "session": f"End its transaction, or run SELECT pg_terminate_backend({name}).",
        "prepared transaction": "Finish it with COMMIT PREPARED or ROLLBACK PREPARED.",
        "replication slot": "Bring its replica back, or drop the slot.",
    }[holder["kind"]]
    age = "" if holder["seconds"] is None else f"{holder['seconds']:,.0f} s and "
    return Problem(
        "old_snapshot",
        f"An old snapshot holds back vacuum, so the tables bloat: {holder['kind']} {name} ({holder['about']}) "
        f"has kept it for {age}{holder['transactions']:,} transactions. {remedy}",
    )


def throughput(database: str, window: Duration = 3600, buckets: int = 30) -> list[Bucket]:
    """How many runs succeeded and failed in each part of the last `window`, oldest first."""
    length = seconds(window, "window", positive=True)
    seen = DjangoSession(database).call(
        "throughput", {"window": length, "buckets": buckets, "budget": THROUGHPUT_ROWS}
    )
    shares = seen["shares"]
    counts = Counter(
        {(status, n): round(runs * _SHARES / shares[status]) for status, n, runs in seen["counts"]}
    )
    return [
        Bucket(
            utc(seen["since"] + number * length / buckets),
            counts["succeeded", number],
            counts["failed", number],
            estimated=min(shares.values()) < _SHARES,
        )
        for number in range(buckets)
    ]
