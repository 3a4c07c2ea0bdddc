"""Who did what."""

from django import forms
from django.http import HttpResponse

from durableflows.admin.pages import Page
from durableflows.admin.paging import sheet_of
from durableflows.models import AuditEntry


class AuditFilters(forms.Form):
    run = forms.UUIDField(label="Run id", required=False)


def audit_log(page: Page) -> HttpResponse:
    filters, entries = AuditFilters(page.request.GET), AuditEntry.objects.using(page.database)
    if not filters.is_valid():
        entries = entries.none()
    elif run := filters.cleaned_data["run"]:
        entries = entries.filter(run_id=run)
    sheet = sheet_of(page, entries)
    return page.render(
        "audit", "Audit log", tab="Audit log", filters=filters, entries=sheet.rows, links=sheet.links
    )
