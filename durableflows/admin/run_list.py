"""Searching and filtering runs."""

from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from typing import Any

from django import forms
from django.conf import settings
from django.db.models import Q, QuerySet
from django.http import HttpResponse
from django.utils import timezone

from durableflows.admin.pages import Button, Page
from durableflows.admin.paging import sheet_of
from durableflows.admin.run_rows import rows_of
from durableflows.admin.run_wording import WORDING
from durableflows.conf import config
from durableflows.models import WorkflowRun
from durableflows.operations import health, search
from durableflows.operations.actions import ACTIONS
from durableflows.registry import definitions
from durableflows.statuses import OPEN_STATUSES, RunStatus

_LAST_DAY = date(9000, 1, 1)


def _day_field(label: str) -> forms.DateField:
    return forms.DateField(label=label, required=False, widget=forms.DateInput({"type": "date"}))


def _start_of(day: date | None, *, days_later: int = 0) -> datetime | None:
    if day is None:
        return None
    day = min(max(day, date(1970, 1, 2)), _LAST_DAY) + timedelta(days_later)
    return datetime.combine(day, time(), timezone.get_current_timezone() if settings.USE_TZ else None)


class RunFilters(forms.Form):
    q = forms.CharField(
        label="Search", required=False, widget=forms.TextInput({"placeholder": "Key, id, tag or name=value"})
    )
    status = forms.ChoiceField(required=False, choices=[("", "All"), ("open", "Open"), *RunStatus.choices])
    # Any name is taken, since runs outlive their code.
    workflow = forms.CharField(required=False, widget=forms.Select)
    queue = forms.CharField(required=False, widget=forms.Select)
    since = _day_field("Started from")
    until = _day_field("To")
    parent = forms.UUIDField(required=False, widget=forms.HiddenInput)
    subject = forms.CharField(required=False, widget=forms.HiddenInput)

    def offer(self, field: str, names: Iterable[str]) -> None:
        choices = sorted({*names, self.data.get(field, "")} - {""})
        self.fields[field].widget.choices = [("", "All"), *((name, name) for name in choices)]

    def runs(self, database: str) -> QuerySet[WorkflowRun]:
        if not self.is_valid():
            return search.find_runs(database).none()
        given = self.cleaned_data
        runs = search.find_runs(
            database,
            text=given["q"],
            status=self.statuses(),
            workflow=given["workflow"],
            queue=given["queue"],
            since=_start_of(given["since"]),
            until=_start_of(given["until"], days_later=1),
            parent=given["parent"],
        )
        return about(runs, given["subject"]) if given["subject"] else runs

    def statuses(self) -> Any:
        status = self.cleaned_data.get("status")
        return OPEN_STATUSES if status == "open" else [status] if status else None


def about(runs: QuerySet[WorkflowRun], subject: str) -> QuerySet[WorkflowRun]:
    return search.narrowed(runs, Q(subjects__contains=[subject]))


def run_list(page: Page) -> HttpResponse:
    filters = RunFilters(page.request.GET)
    sheet = sheet_of(page, filters.runs(page.database))
    known, workers = definitions(), health.live_workers(page.database)
    filters.offer("workflow", [*known, *(run.workflow for run in sheet.rows)])
    queues = [*config().QUEUES, *(each.queue for each in known.values()), *(run.queue for run in sheet.rows)]
    filters.offer("queue", [*queues, *(name for worker in workers for name in worker.queues or ())])

    statuses = {run.status for run in sheet.rows}
    bulk = [
        Button(wording.label, page.url("workflowrun_act", name), danger=wording.danger)
        for name, wording in WORDING.items()
        if statuses.intersection(ACTIONS[name].statuses) and page.may(ACTIONS[name].permission)
    ]
    return page.render(
        "runs",
        "Runs",
        tab="Runs",
        filters=filters,
        runs=rows_of(page, sheet.rows),
        links=sheet.links,
        bulk=bulk,
        may_start=page.may(ACTIONS["start"].permission),
    )
