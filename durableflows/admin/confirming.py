"""Nothing changes on a GET: each action shows what it will do, and does it on a POST."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import HttpResponse, HttpResponseRedirect

from durableflows.admin.pages import Page
from durableflows.exceptions import DurableFlowsError
from durableflows.models import AuditEntry
from durableflows.operations.audit import record

VIA = AuditEntry.Via.ADMIN


@dataclass(frozen=True)
class Wording:
    label: str
    done: str
    effect: str
    form: type[forms.Form] = forms.Form
    danger: bool = False


def form_for(page: Page, wording: Wording) -> forms.Form:
    """Links fill fields in through the query string."""
    request = page.request
    return wording.form(request.POST if request.method == "POST" else None, initial=request.GET.dict())


def refuse(form: forms.Form, error: DurableFlowsError) -> None:
    field = getattr(error, "field", None)
    form.add_error(field if field in form.fields else None, str(error))


def tell(page: Page, text: str, level: int = messages.SUCCESS) -> None:
    messages.add_message(page.request, level, text)


def confirm(
    page: Page,
    wording: Wording,
    act: Callable[..., object],
    *,
    action: str,
    noun: str,
    name: str,
    tab: str,
    back: str,
    run: Any = None,
) -> HttpResponse:
    """For what is not an action on runs. `act` takes the form's fields; text that it returns is reported."""
    form = form_for(page, wording)
    if form.is_valid():
        try:
            with transaction.atomic(page.database):
                returned = act(**form.cleaned_data)
                detail = returned if isinstance(returned, str) else ""
                who = page.request.user
                record(page.database, action, who=who, via=VIA, run=run, target=name, detail=detail)
        except DurableFlowsError as error:
            refuse(form, error)
        else:
            tell(page, f"{wording.done} {noun} {name}. {detail}".strip())
            return HttpResponseRedirect(back)
    return page.render(
        "confirm", f"{wording.label} {noun} {name}", tab=tab, wording=wording, form=form, back=back
    )
