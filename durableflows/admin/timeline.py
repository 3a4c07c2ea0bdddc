"""One page of a run's history, with each entry's place on a common time axis."""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from typing import Any

from django.db.models import Max, Min

from durableflows.admin.pages import Page
from durableflows.admin.paging import PAGE_SIZE
from durableflows.admin.run_rows import short_type
from durableflows.admin.values import error_box, value_box
from durableflows.models import OutboxMessage, WorkflowRun, WorkflowStep
from durableflows.operations import showing
from durableflows.statuses import EVENT_KINDS, EntryKind, EntryStatus, RunKind
from durableflows.store.records import Json

MESSAGES_SHOWN = 200
_WAITS = (EntryKind.TIMER, EntryKind.SIGNAL, EntryKind.CONDITION, EntryKind.JOIN)
_KIND_LABELS = {EntryKind.HANDLED: "signal", EntryKind.ASKED: "ask", EntryKind.STEP: ""}
_PAYLOADS = (EntryKind.SIGNAL, EntryKind.HANDLED, EntryKind.ASKED)


def _seconds(iso: str) -> float:
    return datetime.fromisoformat(iso).timestamp()


def timeline(page: Page, run: WorkflowRun, now: float) -> Json:
    """A long history opens at its end, where the news is."""
    entries = WorkflowStep.objects.using(page.database).filter(run=run)
    first, last = entries.aggregate(Min("position"), Max("position")).values()
    if first is None:
        return {"entries": []}
    latest = max(first, last - PAGE_SIZE + 1)
    wanted = page.request.GET.get("from", "").strip()
    start = min(max(int(wanted), first), last) if wanted.isdecimal() and len(wanted) < 12 else latest
    shown = showing.describe_history(run, start=start, limit=PAGE_SIZE, as_text=True)["entries"]
    if not shown:  # deleted just now
        return {"entries": []}

    began = min(_seconds(entry["started_at"]) for entry in shown)
    span = max(
        max(_seconds(entry["ended_at"]) if entry["ended_at"] else now for entry in shown) - began, 0.001
    )

    def bar(part: Json, status: str, *, idle: bool = False) -> Json:
        left = min(max(_seconds(part["started_at"]) - began, 0), span)
        right = _seconds(part["ended_at"]) - began if part["ended_at"] else span
        width = min(max(right - left, span / 500), span)
        return {"x": f"{left / span:.2%}", "width": f"{width / span:.2%}", "status": status, "idle": idle}

    published = _published(page, run, start)
    may_fork = page.may("fork_workflowrun") and run.kind == RunKind.WORKFLOW
    fork = page.url("workflowrun_act", "fork", run=run.pk)
    for entry in shown:
        _adorn(page, run, entry, bar, now)
        entry["messages"] = published[entry["position"]]
        if may_fork and entry["position"] >= run.history_start and entry["kind"] not in EVENT_KINDS:
            entry["fork"] = f"{fork}&from_step={entry['position']}"

    targets: list[tuple[str, int | None]] = []
    if start > first:
        targets += [("First", first), ("Earlier", max(start - PAGE_SIZE, first))]
    if start < latest:
        targets += [("Later", start + PAGE_SIZE), ("Latest", None)]
    return {
        "entries": shown,
        "start": start,
        "end": shown[-1]["position"],
        "last": last,
        "span": span,
        "links": [(label, page.here(**{"from": position}) + "#history") for label, position in targets],
    }


def _adorn(page: Page, run: WorkflowRun, entry: Json, bar: Callable[..., Json], now: float) -> None:
    kind, status, attempts = entry["kind"], entry["status"], entry["failed_attempts"]

    def whole(part: str) -> Callable[[], str]:
        return lambda: page.url("workflowrun_entry_value", run.pk, entry["position"], part)

    entry["anchor"] = f"entry-{entry['position']}"
    entry["label"] = _KIND_LABELS.get(kind, kind)
    entry["took"] = entry["seconds"] if entry["ended_at"] else now - _seconds(entry["started_at"])
    entry["unfolded"] = status in (EntryStatus.FAILED, EntryStatus.RETRYING) and not run.result
    entry["bars"] = [bar(entry, status, idle=kind in _WAITS or bool(attempts))]
    entry["bars"] += [bar(attempt, EntryStatus.FAILED) for attempt in attempts]
    entry["child_url"] = entry["child"] and page.url("workflowrun_change", entry["child"])
    # A join's values are positions that only the engine has a use for.
    values = () if kind == EntryKind.JOIN else ("arguments", "result", "heartbeat")
    entry["boxes"] = [
        value_box(
            "Payload" if part == "result" and kind in _PAYLOADS else part.title(), entry[part], whole(part)
        )
        for part in values
        if entry[part]
    ]
    entry["error"] = error_box(entry["error"], whole("error"))
    for attempt in attempts:
        attempt["error"] = error_box(attempt["error"])
        attempt["took"] = _seconds(attempt["ended_at"]) - _seconds(attempt["started_at"])
    too_large = any(attempt["error"]["message"] == showing.TOO_LARGE for attempt in attempts)
    if too_large or len(attempts) == showing.ATTEMPTS_SHOWN:
        entry["all_attempts"] = page.url("workflowrun_attempts", run.pk, entry["position"])
    if entry["error"] and attempts and attempts[-1]["error"]["message"] == entry["error"]["message"]:
        entry["error_is_repeated"] = not too_large
    entry["preview"] = _preview(entry)


def _preview(entry: Json) -> str:
    if entry["error"]:
        return f"{short_type(entry['error'])}: {entry['error']['message'][:120]}"
    if entry["result"] in (None, "None", showing.TOO_LARGE) or entry["kind"] == EntryKind.JOIN:
        return ""
    return "→ " + " ".join(entry["result"][:120].split())


def _published(page: Page, run: WorkflowRun, start: int) -> dict[int | None, list[Any]]:
    messages = OutboxMessage.objects.using(page.database).filter(
        run=run, position__range=(start, start + PAGE_SIZE - 1)
    )
    linked, by_position = page.may("view_outboxmessage"), defaultdict(list)
    for message in messages.only("topic", "key", "position").order_by("position")[:MESSAGES_SHOWN]:
        url = page.url("outboxmessage_change", message.pk) if linked else None
        by_position[message.position].append((message, url))
    return by_position
