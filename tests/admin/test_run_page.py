import json
from datetime import datetime
from decimal import Decimal
from uuid import uuid4
from zoneinfo import ZoneInfo

from durableflows import Saga, wait_for_signal
from durableflows.models import FailedAttempt, WorkflowRun, WorkflowStep
from durableflows.operations.exports import read_export
from tests.admin import workflows
from tests.admin.support import follow, links_of, run_url, text_of, url
from tests.engine import kit


def offered(response):
    diagnosis = response.context["diagnosis"]
    return [button.label for button in diagnosis.remedies], [button.label for button in diagnosis.buttons]


def test_a_failed_run_leads_with_its_cause_and_a_retry(admin_client, failed):
    response = admin_client.get(run_url(failed))
    text = text_of(response)
    assert "Failed at step desk.ship CarrierDown: the label service is unavailable" in text
    assert "Attempt 1 began" in text
    assert "Attempt 2 began" in text
    assert "in call_the_carrier" in text
    assert offered(response) == (["Retry"], ["Query", "Fork", "Delete"])
    assert response.context["refresh"] == ""


def test_a_compensated_run_offers_a_fork_since_a_retry_would_be_refused(admin_client, flows):
    handle = workflows.undone.start()
    flows.advance(1)
    response = admin_client.get(run_url(handle))
    assert offered(response) == (["Fork from the start"], ["Query", "Fork", "Delete"])
    assert "compensation desk.keep" in text_of(response)
    assert follow(admin_client, response, "Fork from the start").context["form"]["from_step"].value() == "0"


def test_a_run_that_undid_its_work_before_it_failed_can_be_retried(admin_client, flows):
    def body():
        with Saga() as saga:
            saga.on_failure(kit.write, "undone")
            saga.compensate()
        wait_for_signal("never", timeout=0)

    handle = kit.started(flows, body)
    assert offered(admin_client.get(run_url(handle)))[0] == ["Retry"]
    handle.retry()
    assert handle.status() == "queued"


def test_a_blocked_run_shows_both_sides(admin_client, flows, monkeypatch):
    handle = workflows.changing.start()
    flows.drain()
    monkeypatch.setitem(workflows.DEPLOYED, "renamed", True)
    handle.signal("go")
    flows.drain()
    response = admin_client.get(run_url(handle))
    sides = "What was recorded step desk.keep(value='old') What the code did step desk.keep(value='new')"
    assert sides in text_of(response)
    assert offered(response) == (["Retry"], ["Signal", "Query", "Fork", "Cancel", "Terminate"])


def test_a_retrying_step_shows_its_last_error_and_every_attempt(admin_client, flows):
    handle = workflows.patient.start()
    flows.advance(60 * 11 + 30)
    response = admin_client.get(run_url(handle))
    assert response.context["diagnosis"].error["name"] == "CarrierDown"
    assert "Retrying step desk.ship" in text_of(response)
    assert text_of(follow(admin_client, response, "All failed attempts")).count("and failed after") == 12


def test_paused_and_cancelled_runs_say_why(admin_client, flows, waiting):
    waiting.pause("Under review.")
    flows.drain()
    response = admin_client.get(run_url(waiting))
    assert "Paused Under review. Resume" in text_of(response)
    waiting.terminate("A duplicate.")
    flows.drain()
    assert "Terminated A duplicate." in text_of(admin_client.get(run_url(waiting)))


def test_a_signal_that_did_not_fit_is_shown_with_the_reason(admin_client, flows):
    handle = workflows.counted.start()
    handle.signal("count", "many")
    handle.signal("cuont", 3)
    flows.drain()
    text = text_of(admin_client.get(run_url(handle)))
    assert "count Turned away 'many' payload" in text
    assert "cuont Unread 3" in text


def test_the_history_holds_every_kind_of_entry_and_links_its_relations(admin_client, flows):
    handle = workflows.everything.using(key="all").start("go")
    handle.signal("go", {"by": "sam"})
    flows.advance(2)
    response = admin_client.get(run_url(handle))
    text = text_of(response)
    for part in ("timer sleep", "child desk.keep", "join gather", "signal go", "Payload {'by': 'sam'}"):
        assert part in text
    assert "Deliveries" in text_of(follow(admin_client, response, "desk.parcel go"))
    child = follow(admin_client, response, "Open its run")
    assert links_of(child)["desk.everything all"] == run_url(handle)
    assert offered(child) == ([], ["Delete"])


def test_a_failed_join_leads_to_the_children_that_failed(admin_client, flows):
    handle = workflows.fan.start(["no stock"])
    flows.drain()
    children = follow(admin_client, admin_client.get(run_url(handle)), "Show failed children")
    assert [row["reason"] for row in children.context["runs"]] == ["NonRetryableError: no stock"]


def test_bars_are_placed_by_time(admin_client, flows):
    handle = workflows.everything.start("go")
    flows.advance(1000)
    handle.signal("go")
    flows.drain()
    bars = {e["kind"]: e["bars"][0] for e in admin_client.get(run_url(handle)).context["history"]["entries"]}
    percent = {kind: [float(bar[part][:-1]) for part in ("x", "width")] for kind, bar in bars.items()}
    assert percent["timer"][0] == 0
    assert percent["signal"][1] > 95
    assert percent["step"][0] > 99


def test_values_are_exact(admin_client, flows):
    when = datetime(2026, 3, 1, 12, 0, 0, 5, ZoneInfo("Europe/Madrid"))
    handle = workflows.echo.start({"z": Decimal("19.90"), 2: (2**64,), "a": when})
    flows.drain()
    exact = (
        "{ 'z': Decimal('19.90'), 2: (18446744073709551616,), "
        "'a': datetime('2026-03-01T12:00:00.000005+01:00[Europe/Madrid]'), }"
    )
    # The run's input and result, and the step's.
    assert text_of(admin_client.get(run_url(handle))).count(exact) == 4


def test_secrets_are_only_in_the_export(admin_client, flows):
    handle = workflows.echo.start({"api_key": "hunter2"}, "hunter2")
    flows.drain()
    hidden = [
        run_url(handle),
        url("workflowrun_download", handle.id),
        url("workflowrun_value", handle.id, "input"),
        url("workflowrun_value", handle.id, "result"),
        url("workflowrun_entry_value", handle.id, 0, "arguments"),
    ]
    for address in hidden:
        content = admin_client.get(address).content
        assert b"hunter2" not in content
        assert b"********" in content
    exported = admin_client.get(url("workflowrun_export", handle.id))
    assert b"hunter2" in exported.content
    assert read_export(exported.json()).claim.run == str(handle.id)
    assert "admin Export" in text_of(admin_client.get(run_url(handle)))


def test_large_values_are_cut_and_can_be_seen_whole(admin_client, flows):
    for size in (10_000, 1_900_000):
        value = "x" * size
        handle = workflows.echo.start(value)
        flows.drain()
        response = admin_client.get(run_url(handle))
        assert len(response.content) < 40_000
        boxes = [*response.context["boxes"], response.context["history"]["entries"][0]["boxes"][-1]]
        for box in boxes:
            whole = admin_client.get(box["whole"])
            assert whole["Content-Type"] == "text/plain; charset=utf-8"
            assert value.encode() in whole.content
        download = json.loads(admin_client.get(url("workflowrun_download", handle.id)).content)
        assert download["result"] == download["history"][0]["result"] == value


def test_a_long_history_opens_at_its_end_and_pages_back_past_a_continuation(admin_client, flows):
    handle = workflows.long.start(55, rounds=2)
    flows.drain()
    response, seen = admin_client.get(run_url(handle)), []
    for label in ("Earlier", "Earlier", "Later", "Latest", "First"):
        seen.append((response.context["history"]["start"], response.context["history"]["end"]))
        response = follow(admin_client, response, label)
    assert seen == [(61, 110), (11, 60), (0, 49), (50, 99), (61, 110)]
    for junk in ("-1", "x", "9" * 30, "²"):
        assert admin_client.get(run_url(handle, **{"from": junk})).status_code == 200


def test_a_deleted_workflow_and_damaged_values_still_render(admin_client, failed):
    gone = '{"$dataclass": ["gone.module:Parcel", {"weight": 3}]}'
    WorkflowRun.objects.update(workflow="gone.workflow", input="{broken", error="[", parent=uuid4())
    WorkflowStep.objects.filter(position=0).update(name="gone.step", arguments='{"$what": 1}', outcome=gone)
    WorkflowStep.objects.filter(position=1).update(outcome="null")
    FailedAttempt.objects.update(error="{}")
    text = text_of(admin_client.get(run_url(failed)))
    for part in (
        "has no gone.workflow",
        "<unreadable value>",
        "Parcel(weight=3)",
        "damaged",
        "A deleted run",
    ):
        assert part in text
    assert "gone.workflow" in text_of(admin_client.get(url("workflowrun_changelist")))
    assert admin_client.get(url("workflowrun_download", failed.id)).json()["known"] is False


def test_what_does_not_exist_is_a_404(admin_client, failed):
    for missing in (uuid4(), "junk"):
        assert "There is no such run" in text_of(admin_client.get(url("workflowrun_change", missing)), 404)
    for address in (
        url("workflowrun_value", failed.id, "context"),
        url("workflowrun_entry_value", failed.id, 10**30, "result"),
        url("workflowrun_act", "ask", run=failed.id),
        url("workflowrun_act", "retry", run="junk"),
        url("workflowrun_changelist", database="nowhere"),
    ):
        assert admin_client.get(address).status_code == 404, address
