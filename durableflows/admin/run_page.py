"""A run's page, and its values, attempts and history in full."""

from typing import Any

from django.apps import apps
from django.contrib.admin.utils import quote
from django.db import router
from django.http import Http404, HttpResponse, JsonResponse
from django.urls import NoReverseMatch, reverse
from django.utils.http import content_disposition_header

from durableflows.admin.confirming import VIA
from durableflows.admin.diagnosis import Diagnosis
from durableflows.admin.pages import Page
from durableflows.admin.paging import sheet_of
from durableflows.admin.run_rows import name_of, rows_of, run_at, size_of
from durableflows.admin.timeline import timeline
from durableflows.admin.values import error_box, plain_text, value_box
from durableflows.models import AuditEntry, FailedAttempt, WorkflowRun
from durableflows.operations import actions, exports, search, showing
from durableflows.operations.audit import record_export
from durableflows.options import timestamp
from durableflows.statuses import RunKind, RunStatus
from durableflows.store.records import Json
from durableflows.store.sessions import DjangoSession

RELATED_SHOWN = 10
_VALUES = ("input", "result")


def run_page(page: Page, object_id: str) -> HttpResponse:
    sizes = {f"{column}_size": size_of(column) for column in _VALUES}
    run = run_at(page, object_id, search.find_runs(page.database).annotate(**sizes))
    too_large = [name for name in _VALUES if (getattr(run, f"{name}_size") or 0) > showing.LONGEST_IN_PAGE]
    for column in too_large:
        setattr(run, column, "null")  # so that it is not loaded
    shown = showing.describe_run(run, as_text=True)
    shown.update(dict.fromkeys(too_large, showing.TOO_LARGE))

    def box(part: str) -> Json:
        return value_box(part.title(), shown[part], lambda: page.url("workflowrun_value", run.pk, part))

    for signal in shown["signals"]:
        signal["status"] = (
            "turned away" if signal["error"] else "unread" if signal["position"] is None else "read"
        )
        signal["payload"] = value_box("", signal["payload"] or "None")
    now = DjangoSession(page.database).call("clock", {})
    children = list(search.find_runs(page.database, parent=run.pk)[: RELATED_SHOWN + 1])
    activity = AuditEntry.objects.using(page.database).filter(run_id=run.pk).order_by("-pk")
    return page.render(
        "run",
        run.key or run.workflow,
        tab="Runs",
        run=shown,
        refresh="" if run.ended_at else "2" if run.status in (RunStatus.QUEUED, RunStatus.RUNNING) else "4",
        took=(timestamp(run.ended_at) if run.ended_at else now) - timestamp(run.created_at),
        diagnosis=Diagnosis(page, run, shown),
        relations=_relations(page, run),
        subjects=[(subject, _row_url(page, subject)) for subject in run.subjects or ()],
        tags=[f"{name}={value}" for name, value in shown["tags"].items()],
        boxes=[box(part) for part in _VALUES if shown[part]],
        history=timeline(page, run, now),
        children=rows_of(page, children[:RELATED_SHOWN]),
        more_children=len(children) > RELATED_SHOWN,
        activity=list(activity[:RELATED_SHOWN]),
        sees_audit=page.may("view_auditentry"),
        may_export=page.may(actions.EXPORT_PERMISSION),
    )


def _relations(page: Page, run: WorkflowRun) -> list[tuple[str, str, str | None]]:
    """Each is a label, a text and an address."""
    wanted = {"Parent": run.parent_id, "Forked from": run.forked_from_id}
    found = search.find_runs(page.database).in_bulk([pk for pk in wanted.values() if pk])
    relations: list[tuple[str, str, str | None]] = [
        (label, f"{found[pk].workflow} {name_of(found[pk])}", page.url("workflowrun_change", pk))
        if pk in found
        else (label, "A deleted run", None)
        for label, pk in wanted.items()
        if pk
    ]
    message = (run.options or {}).get("message")
    if run.kind == RunKind.DELIVERY and message and page.may("view_outboxmessage"):
        relations.append(("Outbox message", str(message), page.url("outboxmessage_change", message)))
    return relations


def _row_url(page: Page, subject: str) -> str | None:
    label, _, pk = subject.partition(":")
    try:
        model = apps.get_model(label)
    except (LookupError, ValueError):
        return None
    site = page.site
    if not site.is_registered(model) or not site.get_model_admin(model).has_view_permission(page.request):
        return None
    if router.db_for_write(model) != page.database:  # its admin would show another row with that key
        return None
    try:
        name = f"admin:{model._meta.app_label}_{model._meta.model_name}_change"
        return reverse(name, args=[quote(pk)], current_app=site.name)
    except NoReverseMatch:
        return None


def _whole(described: Json, part: str, parts: tuple[str, ...]) -> HttpResponse:
    if part not in parts or described.get(part) is None:
        raise Http404("There is no such value.")
    return plain_text(described[part])


def run_value(page: Page, object_id: str, part: str) -> HttpResponse:
    return _whole(showing.describe_run(run_at(page, object_id), as_text=True), part, _VALUES)


def _entry_alone(run: WorkflowRun, position: int, *, as_text: bool) -> Json:
    entries = showing.describe_history(run, start=position, limit=1, as_text=as_text)["entries"]
    return dict(entries[0]) if entries and entries[0]["position"] == position else {}


def entry_value(page: Page, object_id: str, position: int, part: str) -> HttpResponse:
    entry = _entry_alone(run_at(page, object_id), position, as_text=True)
    return _whole(entry, part, ("arguments", "result", "heartbeat", "error"))


def attempts(page: Page, object_id: str, position: int) -> HttpResponse:
    run = run_at(page, object_id)
    sheet = sheet_of(page, FailedAttempt.objects.using(page.database).filter(run=run, position=position))
    return page.render(
        "attempts",
        f"Failed attempts at position {position}",
        tab="Runs",
        trail=[(name_of(run), page.url("workflowrun_change", run.pk))],
        attempts=[
            {
                "number": attempt.number,
                "started_at": attempt.started_at,
                "took": attempt.ended_at - attempt.started_at,
                "error": error_box(showing.describe_error(attempt.error)),
            }
            for attempt in sheet.rows
        ],
        links=sheet.links,
    )


def _attachment(content: Any, name: str) -> HttpResponse:
    response = JsonResponse(content, json_dumps_params={"indent": 1})
    response["Content-Disposition"] = content_disposition_header(True, name) or ""
    return response


def download(page: Page, object_id: str) -> HttpResponse:
    run = run_at(page, object_id)
    described = showing.describe_run(run)
    entries: list[Json] = []
    start = run.history_start
    while start is not None:
        part = showing.describe_history(run, start=start, limit=1000)
        for entry in part["entries"]:
            is_cut = showing.TOO_LARGE in repr(entry)
            entries.append(_entry_alone(run, entry["position"], as_text=False) if is_cut else entry)
        start = part["next"]
    return _attachment(described | {"history": entries}, f"run-{run.pk}.json")


def export(page: Page, object_id: str) -> HttpResponse:
    page.require(actions.EXPORT_PERMISSION)
    run = run_at(page, object_id, WorkflowRun.objects.using(page.database))
    record_export(run, who=page.request.user, via=VIA)
    return _attachment(exports.export_history(run), f"history-{run.pk}.json")
