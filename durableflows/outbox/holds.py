"""What in the outbox needs a person, and what that person can do."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from durableflows.client.context import database_for, outside_workflows
from durableflows.client.handles import Handle
from durableflows.exceptions import Refused, RunEnded, RunNotFound
from durableflows.models import WorkflowRun
from durableflows.models.outbox import MessageState, OutboxMessage
from durableflows.statuses import RunKind, RunStatus


def held_deliveries(database: str | None = None) -> QuerySet[WorkflowRun]:
    """The deliveries that have no attempt left. Each holds back its key, for its own handler."""
    runs = WorkflowRun.objects.using(database_for(database))
    return runs.filter(status=RunStatus.BLOCKED, kind=RunKind.DELIVERY).order_by("pk")


def unhandled_messages(database: str | None = None) -> QuerySet[OutboxMessage]:
    messages = OutboxMessage.objects.using(database_for(database))
    return messages.filter(state=MessageState.UNHANDLED).order_by("pk")


def deliveries_of(database: str | None, messages: Iterable[OutboxMessage]) -> dict[UUID, list[WorkflowRun]]:
    """Leaves out the deliveries that have been pruned."""
    wanted = {message.pk: [UUID(run) for run in message.delivery_ids or ()] for message in messages}
    runs = WorkflowRun.objects.using(database_for(database)).defer("input")
    found = runs.in_bulk([run for ids in wanted.values() for run in ids])
    return {pk: [found[run] for run in ids if run in found] for pk, ids in wanted.items()}


def retry_delivery(handle: Handle[Any]) -> None:
    """Gives a held delivery a new set of attempts."""
    status = _open_status(handle, "retry_delivery()")
    if status != RunStatus.BLOCKED:
        raise Refused(f"Delivery {handle.id} is {status}. Only one that is blocked can be retried.")
    handle.resume()


def skip_delivery(handle: Handle[Any]) -> None:
    """Gives a delivery up, so that the later messages of its key go on."""
    _open_status(handle, "skip_delivery()")
    handle.terminate("The delivery was skipped.")


def _open_status(handle: Handle[Any], call: str) -> RunStatus:
    outside_workflows(call)
    deliveries = WorkflowRun.objects.using(handle.database).filter(pk=handle.id, kind=RunKind.DELIVERY)
    found = deliveries.values_list("status", flat=True).first()
    if found is None:
        raise RunNotFound(f"No delivery of an outbox message has the id {handle.id}.")
    if (status := RunStatus(found)).ended:
        raise RunEnded(f"Delivery {handle.id} has ended ({status}), so it holds nothing back.")
    return status
