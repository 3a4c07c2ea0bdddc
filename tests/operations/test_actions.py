from decimal import Decimal

import pytest
from django.contrib.auth.models import Permission

from durableflows import InvalidValue, RunEnded, UnknownWorkflow
from durableflows.models import AuditEntry, InboxItem, WorkflowRun
from durableflows.operations import actions
from durableflows.operations.actions import ACTIONS, HandlerFailed
from tests.operations.flows import approval, pay


def perform(action, handle=None, **parameters):
    return actions.perform(action, handle, who="operator", via="command", **parameters)


def test_every_permission_exists(db):
    known = {f"durableflows.{name}" for name in Permission.objects.values_list("codename", flat=True)}
    assert {action.permission for action in ACTIONS.values()} <= known


def test_the_audit_trail_outlives_the_run_and_holds_no_payload(flows):
    handle = perform("start", workflow="ops.approval", key="a").handle
    flows.drain()
    perform("ask", handle, name="add", payload="77.5")
    perform("query", handle, name="share", arguments="[5]")
    perform("signal", handle, name="approve", payload="123456.000000000000000001", dedupe="once")
    assert not perform("signal", handle, name="approve", dedupe="once").changed
    flows.drain()
    assert handle.result() == Decimal("123456.000000000000000001")
    perform("delete", handle)

    assert not WorkflowRun.objects.exists()
    assert list(AuditEntry.objects.order_by("pk").values_list("action", "detail")) == [
        ("start", ""),
        ("ask", "add"),
        ("query", "share"),
        ("signal", "approve"),
        ("delete", ""),
    ]
    everything = set(AuditEntry.objects.values_list("who", "via", "run_id", "target"))
    assert everything == {("operator", "command", handle.id, "ops.approval")}


def test_an_action_whose_entry_cannot_be_written_does_not_happen(db, monkeypatch):
    handle = approval.start()
    monkeypatch.setattr(actions, "record", lambda *args, **kwargs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        perform("signal", handle, name="approve")
    with pytest.raises(ZeroDivisionError):
        perform("start", workflow="ops.approval")
    assert (InboxItem.objects.count(), WorkflowRun.objects.count()) == (0, 1)


def test_refusals_leave_no_entry(flows):
    ended, waiting = pay.start(1), approval.start()
    flows.drain()
    for action, parameters in {"cancel": {}, "pause": {}, "ask": {"name": "add"}}.items():
        with pytest.raises(RunEnded):
            perform(action, ended, **parameters)
    with pytest.raises(UnknownWorkflow):
        perform("start", workflow="ops.charge", arguments="[1, 2]")  # a step
    with pytest.raises(InvalidValue) as refusal:
        perform("signal", waiting, name="approve", payload="{'a': 1}")
    assert refusal.value.field == "payload"
    with pytest.raises(HandlerFailed, match="DivisionByZero|InvalidOperation"):
        perform("query", waiting, name="share", arguments="[0]")
    assert not AuditEntry.objects.exists()
