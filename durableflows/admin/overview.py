"""How the engine is doing: what needs attention, throughput, queues and workers."""

from collections.abc import Sequence
from functools import partial

from django.http import Http404, HttpResponse

from durableflows.admin.confirming import Wording, confirm
from durableflows.admin.pages import Button, Missing, Page
from durableflows.client.housekeeping import pause_queue, resume_queue
from durableflows.operations import health
from durableflows.outbox import holds
from durableflows.statuses import RunStatus
from durableflows.store.records import Json

# The length in seconds, and the number of bars.
WINDOWS = {"hour": (3600, 30), "day": (86400, 48), "week": (7 * 86400, 42)}
_QUEUE_ACTIONS = {
    "pause": (
        pause_queue,
        Wording(
            "Pause", "Paused", "No worker takes its runs. Those that are running go on to their next wait."
        ),
    ),
    "resume": (resume_queue, Wording("Resume", "Resumed", "Workers take its runs again.")),
}


def overview(page: Page) -> HttpResponse:
    window = page.request.GET.get("window", "")
    window = window if window in WINDOWS else "hour"
    state, buckets = health.health(page.database), health.throughput(page.database, *WINDOWS[window])
    notices = [(problem.message, _remedy(page, problem)) for problem in state.problems]
    if page.may("view_outboxmessage") and holds.unhandled_messages(page.database).exists():
        show = Button("Show messages", page.url("outboxmessage_changelist", state="unhandled"))
        notices.append(("Some outbox messages have no handler. They are kept until one appears.", show))
    backlogs = [queue.backlog for queue in state.queues]
    return page.render(
        "overview",
        "Overview",
        tab="Overview",
        notices=notices,
        window=window,
        windows=[(name, page.here(window=name)) for name in WINDOWS],
        charts=[_chart(buckets, status) for status in (RunStatus.SUCCEEDED, RunStatus.FAILED)],
        backlog=health.Count(sum(each.value for each in backlogs), any(each.capped for each in backlogs)),
        running=sum(queue.running for queue in state.queues),
        blocked=state.blocked,
        **_queues_and_workers(page, state),
    )


def _remedy(page: Page, problem: health.Problem) -> Button | None:
    if problem.code == "held_outbox" and page.may("view_outboxmessage"):
        return Button("Show deliveries", page.url("outboxmessage_changelist"))
    if problem.queue is None and problem.workflow is None:
        return None
    # With no worker to wake it, a run that is due may still be "waiting".
    status = RunStatus.BLOCKED if problem.code in ("blocked_runs", "held_outbox") else "open"
    url = page.url("workflowrun_changelist", status=status, queue=problem.queue, workflow=problem.workflow)
    return Button("Show runs", url)


def _chart(buckets: Sequence[health.Bucket], status: str) -> Json:
    counts = [getattr(bucket, status) for bucket in buckets]
    top = max(*counts, 1)
    top += top % 2  # so that the middle line is at a whole number
    bars = []
    for number, (bucket, count) in enumerate(zip(buckets, counts, strict=True)):
        if count:
            height = max(count / top, 0.015)
            box = {
                "x": (number + 0.1) / len(buckets),
                "y": 1 - height,
                "width": 0.8 / len(buckets),
                "height": height,
            }
            bars.append(
                {name: f"{share:.2%}" for name, share in box.items()}
                | {"count": count, "start": bucket.start}
            )
    return {
        "status": status,
        "bars": bars,
        "ticks": [top, top // 2, 0],
        "total": sum(counts),
        "estimated": buckets[0].estimated,
        "since": buckets[0].start,
        "each": buckets[1].start - buckets[0].start,
    }


def _queues_and_workers(page: Page, state: health.Health) -> Json:
    longest = max([1, *(queue.backlog.value for queue in state.queues)])
    may_change = page.may("change_queue")
    rows = []
    for queue in state.queues:
        action = "resume" if queue.paused else "pause"
        button = (
            Button(action.title(), page.url("queue_act", action, queue=queue.name)) if may_change else None
        )
        rows.append(
            {
                "health": queue,
                "status": "paused" if queue.paused else "active" if queue.served else "no worker",
                "share": f"{queue.backlog.value / longest:.2%}",
                "buttons": [button] if button and queue.name else [],
            }
        )
    return {"queues": rows, "workers": state.workers}


def queue_list(page: Page) -> HttpResponse:
    return page.render(
        "queues", "Queues", tab="Queues", **_queues_and_workers(page, health.health(page.database))
    )


def queue_action(page: Page, action: str) -> HttpResponse:
    if action not in _QUEUE_ACTIONS:
        raise Http404("There is no such action.")
    page.require("change_queue")
    if not (name := page.request.GET.get("queue")):
        raise Missing(f"There is no queue to {action}", "Choose one in the list of queues.")
    function, wording = _QUEUE_ACTIONS[action]
    act = partial(function, name, database=page.database)
    back = page.url("queue_changelist")
    return confirm(
        page, wording, act, action=f"{action} queue", noun="queue", name=name, tab="Queues", back=back
    )
