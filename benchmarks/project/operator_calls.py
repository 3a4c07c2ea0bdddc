"""What an operator does: every admin page, REST endpoint and command, timed inside one process."""

import io
import json
import resource
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import psutil
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection, transaction
from django.test import Client
from django.test.utils import CaptureQueriesContext

from durableflows.models import OutboxMessage, WorkflowRun

Case = Callable[[], object]
REPEATS = 3
SECONDS_PER_CASE = 0.1
# Searches that match one run, a tenth of them, and none.
SEARCHES = ("order-3-23", "tenant=t3", "no-such-order")


def _command(*words: str) -> str:
    output = io.StringIO()
    call_command("workflows", *words, stdout=output, stderr=output)
    return output.getvalue()


def _request(client: Client, method: str, path: str, body: dict[str, Any] | None = None) -> None:
    response = client.generic(method, path, "" if body is None else json.dumps(body), "application/json")
    content = response.getvalue()
    if response.status_code not in (200, 201, 202, 204):
        raise RuntimeError(f"{method} {path} answered {response.status_code}: {content[:300]!r}")


def _admin_pages(client: Client, runs: dict[str, str]) -> dict[str, Case]:
    long, short, failed = (f"workflowrun/{runs[key]}/" for key in ("long", "short", "failed"))
    message = OutboxMessage.objects.order_by("pk").values_list("pk", flat=True)[0]
    filters = ("status=failed", "status=open", "workflow=ledger.sleeper", "queue=default", "since=2020-01-01")
    pages = {
        "runs": "workflowrun/",
        **{f"runs {query}": f"workflowrun/?{query}" for query in filters},
        **{f"search {text}": f"workflowrun/?q={text}" for text in SEARCHES},
        "overview": "workflowrun/overview/",
        "overview of a week": "workflowrun/overview/?window=week",
        "long run": long,
        "failed run": failed,
        "a run's input": f"{long}values/input/",
        "a step's arguments": f"{long}history/0/arguments/",
        "a step's attempts": f"{failed}history/0/attempts/",
        "download": f"{short}download/",
        "export": f"{short}export/",
        "start form": "workflowrun/start/",
        "confirm a cancel": f"workflowrun/actions/cancel/?run={runs['long']}",
        "queues": "queue/",
        "schedules": "schedule/",
        "outbox": "outboxmessage/",
        "outbox message": f"outboxmessage/{message}/",
        "audit log": "auditentry/",
    }
    get = partial(_request, client, "GET")
    return {f"admin: {name}": partial(get, f"/admin/durableflows/{path}") for name, path in pages.items()}


def _submit(client: Client, path: str, fields: dict[str, Any]) -> None:
    response = client.post(f"/admin/durableflows/{path}", fields)
    client.cookies.pop("messages", None)
    if response.status_code != 302:  # a form that is refused comes back with 200
        raise RuntimeError(f"POST {path} answered {response.status_code}.")


def _admin_forms(client: Client, runs: dict[str, str]) -> dict[str, Case]:
    long, failed = {"run": runs["long"]}, {"run": runs["failed"]}
    actions = {
        **dict.fromkeys(("cancel", "terminate", "pause"), long),
        **dict.fromkeys(("retry", "delete"), failed),
        "signal": long | {"name": "note"},
        "fork": long | {"from_step": "1"},
    }
    forms = {name: (f"workflowrun/actions/{name}/", fields) for name, fields in actions.items()}
    forms["start"] = ("workflowrun/start/", {"workflow": "ledger.payment", "arguments": "[false]"})
    return {f"admin form: {name}": partial(_submit, client, *form) for name, form in forms.items()}


def _endpoints(client: Client, runs: dict[str, str]) -> dict[str, Case]:
    long, short, failed, asked = (f"runs/{runs[key]}/" for key in ("long", "short", "failed", "asked"))
    filters = ("status=failed", "workflow=ledger.sleeper", "queue=default", "tag=tenant=t3")
    reads = {
        "list": "runs/",
        **{f"list {query}": f"runs/?{query}" for query in filters},
        **{f"search {text}": f"runs/?search={text}" for text in SEARCHES},
        "show": long,
        "history": f"{long}history/",
        "result": f"{failed}result/",
        "export": f"{short}export/",
        **{name: f"{name}/" for name in ("workflows", "status", "schema")},
    }
    writes: dict[str, tuple[str, dict[str, Any]]] = {
        "start": ("runs/", {"workflow": "ledger.payment", "arguments": [False], "key": "new"}),
        "signal": (f"{long}signal/", {"name": "note"}),
        "query": (f"{short}query/", {"name": "steps"}),
        "ask": (f"{asked}ask/", {"name": "steps"}),
        **{action: (f"{long}{action}/", {}) for action in ("cancel", "terminate", "pause", "resume")},
        "retry": (f"{failed}retry/", {}),
        "fork": (f"{long}fork/", {"from_step": 1}),
    }
    request = partial(_request, client)
    return {
        **{f"REST: {name}": partial(request, "GET", f"/api/{path}") for name, path in reads.items()},
        **{
            f"REST: {name}": partial(request, "POST", f"/api/{path}", body)
            for name, (path, body) in writes.items()
        },
        "REST: delete": partial(request, "DELETE", f"/api/{failed}"),
    }


def _commands() -> dict[str, Case]:
    lines = (
        *("list", "list --status failed", *(f"list {text}" for text in SEARCHES)),
        *("show long", "show short --export", "start ledger.payment [false]", "signal long note"),
        *(
            "query short steps",
            "ask asked steps",
            "cancel long",
            "terminate long",
            "pause long",
            "resume long",
        ),
        *("retry failed", "fork long 1", "delete failed", "status", "alive", "prune --older-than 30d"),
    )
    return {f"command: {line}": partial(_command, *line.split()) for line in lines}


def _once(name: str, case: Case) -> float:
    """Rolled back, so that an action can be repeated. An ask must commit, for a worker to answer it."""
    commits = "ask" in name.split()
    with nullcontext() if commits else transaction.atomic():
        began = time.perf_counter()
        case()
        seconds = time.perf_counter() - began
        if not commits:
            transaction.set_rollback(True)
    return seconds


def _measure(name: str, case: Case) -> dict[str, float]:
    with CaptureQueriesContext(connection) as captured:  # this first call also loads templates and modules
        _once(name, case)
    queries = sum(
        not query["sql"].startswith(("BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE"))
        for query in captured
    )
    times = [_once(name, case)]
    while len(times) < REPEATS and sum(times) < SECONDS_PER_CASE:
        times.append(_once(name, case))
    return {"ms": statistics.median(times) * 1000, "queries": queries}


def time_everything() -> dict[str, dict[str, float] | str]:
    """Each case's figures, or why it failed."""
    client = Client()
    client.force_login(User.objects.get_or_create(username="operator", is_staff=True, is_superuser=True)[0])
    named = WorkflowRun.objects.filter(key__in=["long", "short", "failed", "asked"], holds_key=True)
    runs = {str(run.key): str(run.pk) for run in named}
    found: dict[str, dict[str, float] | str] = {}
    cases = _admin_pages(client, runs) | _admin_forms(client, runs) | _endpoints(client, runs) | _commands()
    cases["metrics"] = partial(_request, client, "GET", "/metrics")
    for name, case in cases.items():
        try:
            found[name] = _measure(name, case)
        except Exception as error:
            found[name] = repr(error)
    return found


def replay_open_runs() -> tuple[int, float, float]:
    """How many runs `workflows replay` covered, in how many seconds, and its peak memory in MB."""
    output = io.StringIO()
    began = time.perf_counter()
    call_command("workflows", "replay", "--json", stdout=output)
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if psutil.MACOS else 1e6 / 1024)
    return json.loads(output.getvalue())["replayed"], seconds, peak
