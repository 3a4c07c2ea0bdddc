from decimal import Decimal

import pytest
from django.test import Client

from durableflows import get_handle
from durableflows.admin import run_actions
from durableflows.models import AuditEntry, WorkflowRun
from tests.admin import workflows
from tests.admin.support import act, run_url, text_of, url


def test_start_converts_json_by_the_annotations(admin_client, flows):
    form = {"workflow": "desk.order", "arguments": ' {"total": 0.10}\r\n', "key": " order-1 "}
    response = admin_client.post(url("workflowrun_start"), form)
    handle = get_handle("order-1")
    assert response.url == run_url(handle)
    flows.drain()
    assert str(handle.history()[0].result) == "0.10"
    assert type(handle.history()[0].result) is Decimal
    assert "no other was started" in text_of(admin_client.post(url("workflowrun_start"), form, follow=True))
    assert list(AuditEntry.objects.values_list("who", "action", "via")) == [("admin", "start", "admin")]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"arguments": "{'total': 1}"}, "straight double quotes"),
        ({"arguments": '{"total": "lots"}'}, "total"),
        ({"key": "k" * 300}, "255"),
        ({"workflow": "desk.keep"}, "Select a valid choice"),
    ],
)
def test_a_refused_start_keeps_what_was_typed(admin_client, fields, expected):
    response = admin_client.post(url("workflowrun_start"), {"workflow": "desk.order"} | fields)
    form = response.context["form"]
    assert expected in str(form.errors)
    assert all(form[name].value() == typed for name, typed in fields.items())
    assert not WorkflowRun.objects.exists()


def test_steering_takes_effect_and_is_recorded(admin_client, flows, waiting):
    for action, status in (("pause", "paused"), ("resume", "waiting"), ("cancel", "cancelled")):
        act(admin_client, action, waiting, reason="Asked for by the customer")
        flows.drain()
        assert waiting.status() == status
    assert "admin Cancel Asked for by the customer Admin" in text_of(admin_client.get(run_url(waiting)))
    assert "Deleted run order-4712" in text_of(act(admin_client, "delete", waiting))
    assert not WorkflowRun.objects.exists()
    log = admin_client.get(url("auditentry_changelist", run=waiting.id))
    assert [entry.action for entry in log.context["entries"]] == ["delete", "cancel", "resume", "pause"]


def test_a_query_shows_its_answer_or_why_there_is_none(admin_client, waiting):
    assert "Answer of order-4712 42" in text_of(
        act(admin_client, "query", waiting, name="double", arguments="[21]")
    )
    assert "Did you mean 'double'?" in text_of(act(admin_client, "query", waiting, name="duble"))
    assert "TypeError" in text_of(act(admin_client, "query", waiting, name="double", arguments="[null]"))


def test_a_fork_opens_the_new_run(admin_client, flows, failed):
    workflows.mend_the_carrier()
    response = act(admin_client, "fork", failed, from_step="ship", key="again")
    assert "Forked from desk.order Order-4711" in text_of(response)
    flows.drain()
    assert get_handle("again").result() == "parcel-1"
    assert failed.status() == "failed"


def test_a_bulk_action_leaves_out_the_runs_that_it_does_not_fit(admin_client, flows, failed, waiting):
    compensated = workflows.undone.using(key="undone").start()
    flows.advance(1)
    workflows.mend_the_carrier()
    ids = [failed.id, waiting.id, compensated.id]
    assert "1 of the selected runs will be left out" in text_of(
        admin_client.get(url("workflowrun_act", "retry", run=ids))
    )
    text = text_of(act(admin_client, "retry", failed, waiting, compensated))
    assert "Retrying 1 run." in text
    assert "Left out order-4712: The run is waiting" in text
    assert "Left out undone:" in text
    flows.drain()
    assert failed.result() == "parcel-1"
    assert AuditEntry.objects.get().run_id == failed.id


def test_every_matching_run_means_those_that_were_confirmed(admin_client, flows, failed, monkeypatch):
    monkeypatch.setattr(run_actions, "MOST_AT_ONCE", 2)
    oldest, *newest = (workflows.approval.start() for _ in range(3))
    other = workflows.counted.start()
    address = url("workflowrun_act", "terminate", everything="on", workflow="desk.approval")
    confirmation = admin_client.get(address)
    assert "These are the newest 2" in text_of(confirmation)
    late = workflows.approval.start()
    admin_client.post(address, {"run": confirmation.context["ids"]})
    flows.drain()
    assert {handle.status() for handle in newest} == {"terminated"}
    assert {handle.status() for handle in (oldest, other, late)} == {"waiting"}


def test_an_action_needs_a_csrf_token(admin_user, failed):
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin_user)
    assert act(client, "delete", failed).status_code == 403
    assert failed.status() == "failed"
