from datetime import timedelta
from uuid import uuid4

import pytest
from django.utils import timezone

from durableflows import create_schedule, held_deliveries, publish
from durableflows.models import AuditEntry, OutboxMessage, Schedule, Worker, WorkflowRun
from durableflows.templatetags.durableflows_admin import duration
from durableflows.testing import Flows
from tests.admin import workflows
from tests.admin.support import follow, links_of, run_url, text_of, url


def test_the_overview_counts_and_leads_to_what_needs_attention(admin_client, flows, failed):
    workflows.echo.start(1)
    publish("desk.parcel", 1, key="held")
    publish("desk.nobody", 1)
    flows.drain()
    stranded = workflows.echo.using(queue="reports").start(1)
    response = admin_client.get(url("workflowrun_overview"))
    text = text_of(response)
    assert "succeeded 1 last hour failed 1 last hour Blocked 1 Running 0 Backlog 1 Live workers 0" in text
    assert "reports No worker 1" in text
    assert [len(chart["bars"]) for chart in response.context["charts"]] == [1, 1]
    assert [row["id"] for row in follow(admin_client, response, "Show runs").context["runs"]] == [
        str(stranded.id)
    ]
    assert "key held" in text_of(follow(admin_client, response, "Show deliveries"))
    assert "desk.nobody" in text_of(follow(admin_client, response, "Show messages"))
    assert "failed 1 last week" in text_of(follow(admin_client, response, "Last week"))


def test_the_overview_of_a_healthy_system(admin_client):
    now = timezone.now()
    Worker.objects.create(
        id=uuid4(),
        host="web-1",
        pid=7,
        threads=16,
        workflows=[],
        started_at=now,
        expires_at=now + timedelta(1),
    )
    response = admin_client.get(url("workflowrun_overview"))
    assert "web-1:7 Live All 16" in text_of(response)
    # Another test may hold an old snapshot on this server.
    assert not [text for text, _ in response.context["notices"] if "snapshot" not in text]


def test_pausing_and_resuming_a_queue(admin_client, flows):
    handle = workflows.echo.using(queue="a/b c").start(1)
    for action, status in (("pause", "queued"), ("resume", "succeeded")):
        rows = admin_client.get(url("queue_changelist")).context["queues"]
        (button,) = next(row["buttons"] for row in rows if row["health"].name == "a/b c")
        admin_client.post(button.url)
        flows.drain()
        assert handle.status() == status
        assert AuditEntry.objects.filter(action=f"{action} queue", target="a/b c", who="admin").exists()


def test_steering_a_schedule(admin_client, flows):
    schedule = create_schedule("desk-digest", workflows.echo, "@daily", args=(1,))

    def press(label, **fields):
        address = links_of(admin_client.get(url("schedule_changelist", q="desk-")))[label]
        return text_of(admin_client.post(address, fields, follow=True))

    press("Pause")
    assert schedule.describe().paused
    press("Resume")
    assert not schedule.describe().paused
    press("Run now")
    assert "New runs: 3." in press("Backfill", start="2020-01-01T00:00", end="2020-01-03T00:00")
    assert "Backfill it in parts" in press("Backfill", start="2000-01-01T00:00", end="2020-01-03T00:00")
    runs = follow(admin_client, admin_client.get(url("schedule_changelist", q="desk-")), "desk-digest")
    assert len(runs.context["runs"]) == 4
    press("Delete")
    assert not Schedule.objects.filter(name="desk-digest").exists()
    assert AuditEntry.objects.filter(target="desk-digest").count() == 5


def test_skipping_and_retrying_held_deliveries(admin_client, flows):
    for number in range(3):
        publish("desk.parcel", {"number": number}, key="order-1")
    flows.drain()

    def outbox():
        return admin_client.get(url("outboxmessage_changelist", key="order-1"))

    assert [message.status for message in outbox().context["outbox"]] == ["delivering", "delivering", "held"]
    assert {"Retry", "Skip", "Outbox"} <= set(links_of(admin_client.get(run_url(held_deliveries().get()))))
    admin_client.post(links_of(outbox())["Skip"])
    flows.drain()
    workflows.mend_the_carrier()
    retry = links_of(outbox())["Retry"]
    admin_client.post(retry)
    flows.drain()
    assert [message.status for message in outbox().context["outbox"]] == ["delivered", "delivered", "skipped"]
    assert "has ended" in text_of(admin_client.post(retry))
    assert [entry.action for entry in AuditEntry.objects.order_by("pk")] == [
        "skip delivery",
        "retry delivery",
    ]


def test_the_outbox_permissions_reach_only_deliveries(admin_client, waiting):
    assert admin_client.post(url("outboxmessage_act", waiting.id, "skip")).status_code == 404


def test_a_large_payload_is_left_out_and_linked(admin_client, flows):
    publish("desk.nobody", {"text": "x" * 100_000, "password": "hunter2"})
    response = admin_client.get(url("outboxmessage_change", OutboxMessage.objects.get().pk))
    assert len(response.content) < 40_000
    whole = follow(admin_client, response, "Show the whole value").content
    assert b"x" * 100_000 in whole
    assert b"hunter2" not in whole


@pytest.mark.django_db(databases=["default", "shard"])
def test_the_switcher_keeps_every_link_and_action_on_its_shard(admin_client):
    at_home = workflows.approval.using(key="same").start()
    away = workflows.approval.using(key="same", database="shard").start()
    runs = follow(admin_client, admin_client.get(url("workflowrun_changelist")), "shard")
    assert [row["id"] for row in runs.context["runs"]] == [str(away.id)]
    admin_client.post(links_of(follow(admin_client, runs, "same"))["Terminate"], {"run": away.id})
    admin_client.post(links_of(runs)["Start a run"], {"workflow": "desk.order"})
    with Flows("shard") as flows:
        flows.drain()
    assert (at_home.status(), away.status()) == ("queued", "terminated")
    assert WorkflowRun.objects.using("shard").count() == AuditEntry.objects.using("shard").count() == 2
    assert not AuditEntry.objects.exists()


class OnlyOnTheShard:
    def allow_migrate(self, db, app_label, **hints):
        return db == "shard" if app_label == "durableflows" else None


@pytest.mark.django_db(databases=["default", "shard"])
def test_with_one_database_of_runs_there_is_no_switcher(admin_client, settings):
    handle = workflows.approval.using(database="shard").start()
    settings.DATABASE_ROUTERS = [OnlyOnTheShard()]
    assert "Database" not in text_of(admin_client.get(run_url(handle)))


def test_durations_keep_two_units():
    lengths = [0, 0.25, 1.26, 59, 60, 3725, 86400 + 59, timedelta(days=400, hours=3), None]
    expected = ["<1 ms", "250 ms", "1.3 s", "59 s", "1 min", "1 h 2 min", "1 d", "400 d 3 h", ""]
    assert [duration(length) for length in lengths] == expected
