"""Prometheus metrics, read from the tables at each scrape. Needs the `metrics` extra."""

from collections import Counter
from collections.abc import Callable, Iterator

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import never_cache
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from durableflows.client.context import database_for
from durableflows.exceptions import InvalidValue
from durableflows.operations.actions import VIEW_PERMISSION
from durableflows.operations.databases import chosen_database
from durableflows.operations.health import PROBLEM_CODES, QueueHealth, health, throughput

RATE_WINDOW = 300  # seconds

_OF_QUEUES: dict[str, tuple[str, Callable[[QueueHealth], float]]] = {
    "backlog": ("Runs that are due and wait for a worker, up to 10,000.", lambda queue: queue.backlog.value),
    "held": ("Runs that wait behind others of their key, up to 10,000.", lambda queue: queue.held.value),
    "oldest_wait_seconds": ("The longest wait in the backlog.", lambda queue: queue.oldest_wait or 0),
    "running": ("Runs that a worker holds.", lambda queue: queue.running),
    "paused": ("1 if the queue is paused.", lambda queue: queue.paused),
    "served": ("1 if a live worker takes the queue.", lambda queue: queue.served),
}


class WorkflowCollector(Collector):
    """For a registry that the project has already: `REGISTRY.register(WorkflowCollector())`."""

    def __init__(self, database: str | None = None) -> None:
        self._database = database

    def describe(self) -> Iterator[GaugeMetricFamily]:
        return iter(())  # or registering would query the database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        database = database_for(self._database)

        def gauge(name: str, about: str, label: str | None, values: dict[str, float]) -> GaugeMetricFamily:
            labels = ["database", label] if label else ["database"]
            family = GaugeMetricFamily(f"durableflows_{name}", about, labels=labels)
            for labelled, value in values.items():
                family.add_metric([database, labelled][: len(labels)], value)
            return family

        state, (recent,) = health(database), throughput(database, RATE_WINDOW, 1)
        for name, (about, read) in _OF_QUEUES.items():
            yield gauge(f"queue_{name}", about, "queue", {queue.name: read(queue) for queue in state.queues})
        yield gauge("workers", "Worker processes with a live lease.", None, {"": len(state.workers)})
        yield gauge(
            "worker_threads", "Their threads.", None, {"": sum(each.threads for each in state.workers)}
        )
        yield gauge("blocked_runs", "Blocked runs, up to 10,000.", None, {"": state.blocked.value})
        problems = Counter(problem.code for problem in state.problems)
        yield gauge(
            "problems", "What `workflows status` reports.", "code", {c: problems[c] for c in PROBLEM_CODES}
        )
        rates = {"succeeded": recent.succeeded / RATE_WINDOW, "failed": recent.failed / RATE_WINDOW}
        yield gauge(
            "runs_ended_per_second", "Over the last five minutes; sampled when busy.", "status", rates
        )


@method_decorator([login_not_required, never_cache], name="dispatch")
class MetricsView(View):
    """Open to `Authorization: Bearer <token>`, and to users who may view runs."""

    token: str | None = None

    def get(self, request: HttpRequest) -> HttpResponse:
        if not self._may_read(request):
            return HttpResponse(
                f"Send the bearer token, or log in with {VIEW_PERMISSION}.\n", "text/plain", 403
            )
        try:
            database = chosen_database(request.GET.get("database") or None)
        except InvalidValue as error:
            return HttpResponse(f"{error}\n", "text/plain", 400)
        return HttpResponse(generate_latest(WorkflowCollector(database)), CONTENT_TYPE_LATEST)

    def _may_read(self, request: HttpRequest) -> bool:
        token = (self.token or "").strip()  # one read from a file ends in a newline
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if token and scheme.lower() == "bearer" and constant_time_compare(given.strip(), token):
            return True
        return hasattr(request, "user") and request.user.has_perm(VIEW_PERMISSION)
