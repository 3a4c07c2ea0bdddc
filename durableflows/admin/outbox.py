"""Outbox messages, their deliveries, and mending those that are held."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from django import forms
from django.http import Http404, HttpResponse

from durableflows.admin.confirming import Wording, confirm
from durableflows.admin.pages import Button, Missing, Page
from durableflows.admin.paging import sheet_of
from durableflows.admin.run_rows import as_id, rows_of, size_of
from durableflows.admin.values import plain_text, value_box
from durableflows.client.handles import Handle
from durableflows.models import MessageState, OutboxMessage, WorkflowRun
from durableflows.operations import search, showing
from durableflows.outbox import holds
from durableflows.statuses import RunKind, RunStatus
from durableflows.store.records import Json

HELD_SHOWN = 20
_ACTIONS = {
    "retry": (holds.retry_delivery, Wording("Retry", "Retrying", "The delivery gets a new set of attempts.")),
    "skip": (
        holds.skip_delivery,
        Wording(
            "Skip",
            "Skipped",
            "The handler never gets this message, and the later messages of its key go on. This cannot be undone.",
            danger=True,
        ),
    ),
}


class MessageFilters(forms.Form):
    key = forms.CharField(required=False)
    topic = forms.CharField(required=False)
    state = forms.ChoiceField(required=False, choices=[("", "All"), *MessageState.choices])


def _messages(page: Page) -> Any:
    return OutboxMessage.objects.using(page.database).defer("payload", "context", "subjects", "subscriptions")


def _status(message: OutboxMessage, deliveries: Sequence[WorkflowRun]) -> str:
    statuses = {delivery.status for delivery in deliveries}
    if not statuses:
        return str(message.state)
    if RunStatus.BLOCKED in statuses:
        return "held"
    if not all(delivery.ended_at for delivery in deliveries):
        return "delivering"
    return "delivered" if statuses == {RunStatus.SUCCEEDED} else "skipped"


def _delivery_rows(page: Page, deliveries: Sequence[WorkflowRun]) -> list[Json]:
    allowed = {name: wording for name, (_, wording) in _ACTIONS.items() if page.may(f"{name}_outboxmessage")}
    rows = rows_of(page, deliveries)
    for delivery, row in zip(deliveries, rows, strict=True):
        row["message_key"] = (delivery.concurrency_key or "").removeprefix(f"{delivery.workflow} ")
        row["buttons"] = [
            Button(wording.label, page.url("outboxmessage_act", delivery.pk, name), danger=wording.danger)
            for name, wording in allowed.items()
            if delivery.status == RunStatus.BLOCKED or (name == "skip" and not delivery.ended_at)
        ]
    return rows


def message_list(page: Page) -> HttpResponse:
    filters, messages = MessageFilters(page.request.GET), _messages(page).none()
    if filters.is_valid():
        messages = _messages(page).filter(
            **{name: text for name, text in filters.cleaned_data.items() if text}
        )
    sheet = sheet_of(page, messages)
    deliveries = holds.deliveries_of(page.database, sheet.rows)
    for message in sheet.rows:
        message.status = _status(message, deliveries[message.pk])
        message.handlers = [delivery.workflow for delivery in deliveries[message.pk]]
    held = list(holds.held_deliveries(page.database).defer(*search.BIG_COLUMNS)[: HELD_SHOWN + 1])
    return page.render(
        "outbox",
        "Outbox",
        tab="Outbox",
        filters=filters,
        outbox=sheet.rows,
        links=sheet.links,
        held=_delivery_rows(page, held[:HELD_SHOWN]),
        more_held=len(held) > HELD_SHOWN,
    )


def _message_at(page: Page, object_id: str) -> Any:
    message = _messages(page).annotate(size=size_of("payload")).filter(pk=as_id(object_id)).first()
    if message is None:
        raise Missing(
            "There is no such outbox message", "It may have been pruned, or be in another database."
        )
    return message


def message_page(page: Page, object_id: str) -> HttpResponse:
    message = _message_at(page, object_id)
    deliveries = holds.deliveries_of(page.database, [message])[message.pk]
    stored = message.payload if message.size <= showing.LONGEST_IN_PAGE else showing.TOO_LARGE
    payload = showing.describe_value(stored, as_text=True)
    return page.render(
        "message",
        message.topic,
        tab="Outbox",
        outbox_message=message,
        status=_status(message, deliveries),
        box=value_box("Payload", payload, partial(page.url, "outboxmessage_payload", message.pk)),
        deliveries=_delivery_rows(page, deliveries),
    )


def message_payload(page: Page, object_id: str) -> HttpResponse:
    return plain_text(showing.describe_value(_message_at(page, object_id).payload, as_text=True))


def delivery_action(page: Page, delivery: str, action: str) -> HttpResponse:
    if action not in _ACTIONS:
        raise Http404("There is no such action.")
    page.require(f"{action}_outboxmessage")
    run = search.find_runs(page.database).filter(pk=as_id(delivery), kind=RunKind.DELIVERY).first()
    if run is None:
        raise Missing("There is no such delivery", "It may have been pruned.")
    function, wording = _ACTIONS[action]
    return confirm(
        page,
        wording,
        partial(function, Handle(run.pk, page.database)),
        action=f"{action} delivery",
        noun="the delivery to",
        name=run.workflow,
        tab="Outbox",
        back=page.url("outboxmessage_changelist"),
        run=run.pk,
    )
