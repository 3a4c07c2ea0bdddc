"""Listing and steering schedules."""

from datetime import datetime

from django import forms
from django.http import Http404, HttpResponse

from durableflows.admin.confirming import Wording, confirm
from durableflows.admin.forms import BackfillForm
from durableflows.admin.pages import Button, Missing, Page
from durableflows.admin.paging import sheet_of
from durableflows.models import Schedule, WorkflowRun
from durableflows.schedules import ScheduleHandle

_WORDING = {
    "pause": Wording("Pause", "Paused", "It starts no runs until it is resumed. Its open runs go on."),
    "resume": Wording(
        "Resume", "Resumed", "It goes on from its next tick. Those of the pause are not made up."
    ),
    "run": Wording("Run", "Ran", "Starts one more run now, and leaves the ticks as they are."),
    "backfill": Wording(
        "Backfill",
        "Backfilled",
        "Starts a run for each past tick from the start to the end that has none yet.",
        BackfillForm,
    ),
    "delete": Wording(
        "Delete", "Deleted", "It starts no more runs. Those that it has started stay.", danger=True
    ),
}


class ScheduleFilters(forms.Form):
    q = forms.CharField(label="Name starts with", required=False)


def _permission(action: str) -> str:
    return "delete_schedule" if action == "delete" else "change_schedule"


def schedule_list(page: Page) -> HttpResponse:
    filters = ScheduleFilters(page.request.GET)
    schedules = Schedule.objects.using(page.database).defer("input", "context", "options", "superseded")
    found = (
        schedules.filter(name__startswith=filters.cleaned_data["q"])
        if filters.is_valid()
        else schedules.none()
    )
    sheet = sheet_of(page, found, "name")
    last_runs = WorkflowRun.objects.using(page.database).filter(
        pk__in=[row.last_run_id for row in sheet.rows]
    )
    statuses = dict(last_runs.values_list("pk", "status"))
    allowed = [action for action in _WORDING if page.may(_permission(action))]
    for row in sheet.rows:
        unfit = {"pause" if row.paused else "resume", "delete" if row.declared else None}
        row.status = "paused" if row.paused else "blocked" if row.error else "active"
        row.last_status = statuses.get(row.last_run_id)
        row.buttons = [
            Button(
                "Run now" if action == "run" else _WORDING[action].label,
                page.url("schedule_act", row.pk, action),
                danger=_WORDING[action].danger,
            )
            for action in allowed
            if action not in unfit
        ]
    return page.render(
        "schedules", "Schedules", tab="Schedules", filters=filters, schedules=sheet.rows, links=sheet.links
    )


def schedule_action(page: Page, object_id: int, action: str) -> HttpResponse:
    if action not in _WORDING:
        raise Http404("There is no such action.")
    page.require(_permission(action))
    name = Schedule.objects.using(page.database).filter(pk=object_id).values_list("name", flat=True).first()
    if name is None:
        raise Missing("There is no such schedule", "It may have been deleted.")
    handle = ScheduleHandle(name, page.database)

    def backfill(start: datetime, end: datetime) -> str:
        return f"New runs: {sum(run.created for run in handle.backfill(start, end)):,}."

    return confirm(
        page,
        _WORDING[action],
        {"run": handle.run_now, "backfill": backfill}.get(action) or getattr(handle, action),  # type: ignore[arg-type]
        action=f"{action} schedule",
        noun="schedule",
        name=name,
        tab="Schedules",
        back=page.url("schedule_changelist"),
    )
