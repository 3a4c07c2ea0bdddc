from datetime import UTC, datetime, timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction

from durableflows import (
    InvalidValue,
    KeyConflict,
    Retry,
    ScheduleNotFound,
    acreate_schedule,
    aget_schedule,
    create_schedule,
    get_handle,
    get_schedule,
    step,
    wait_for_signal,
    workflow,
)
from durableflows.models import Schedule, WorkflowRun
from durableflows.schedules import firing
from durableflows.schedules.firing import fire_due, next_due_at
from tests.app.models import Account


@workflow
def report(scheduled_at):
    return scheduled_at


@workflow
def long_report():
    return wait_for_signal("finish")


@step
def bill(account, *, cents, scheduled_at):
    return account.name, cents, scheduled_at.hour


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def handles():
    return [get_handle(key) for key in WorkflowRun.objects.order_by("key").values_list("key", flat=True)]


def statuses():
    return [handle.status() for handle in handles()]


def test_a_tick_starts_one_run_with_its_time_in_the_schedules_zone(flows, set_clock):
    create_schedule("nightly", report, "0 3 * * *", timezone="Europe/Madrid")
    assert (fire_due("default"), next_due_at("default")) == (0, utc("2030-01-01 02:00").timestamp())
    set_clock("2030-01-01 02:00")
    assert (fire_due("default"), fire_due("default")) == (1, 0)
    flows.drain()
    assert get_handle("nightly@2030-01-01T02:00:00Z").result().isoformat() == "2030-01-01T03:00:00+01:00"
    assert next_due_at("default") == utc("2030-01-02 02:00").timestamp()


@pytest.mark.parametrize("use_tz", [True, False])
@pytest.mark.parametrize(("cron", "runs"), [("30 2 * * *", 1), ("30 * * * *", 3)])
def test_the_repeated_hour(settings, set_clock, use_tz, cron, runs):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Europe/Madrid"
    set_clock("2030-10-27 00:00")
    create_schedule("night", report, cron, overlap="allow")
    for time in ("00:30", "01:00", "01:10", "01:30", "02:00", "02:30"):
        set_clock(f"2030-10-27 {time}")
        fire_due("default")
    assert WorkflowRun.objects.count() == runs


@pytest.mark.parametrize(("missed", "hours"), [("skip", []), ("latest", [4]), ("all", [1, 2, 3, 4])])
def test_missed_ticks(flows, set_clock, missed, hours):
    create_schedule("hourly", report, "@hourly", missed=missed)
    set_clock("2030-01-01 04:00:30")
    assert fire_due("default") == len(hours)
    flows.drain()
    assert [handle.result().hour for handle in handles()] == hours
    set_clock("2030-01-01 05:00:20")
    assert fire_due("default") == 1


def test_all_catches_up_on_the_latest_thousand(set_clock, caplog):
    create_schedule("often", report, "* * * * *", missed="all")
    set_clock("2031-01-01 00:00:10")
    assert fire_due("default") == 1000
    assert get_handle("often@2031-01-01T00:00:00Z").status() == "queued"
    assert "missed over 1000 ticks" in caplog.text


def test_an_interval_counts_from_its_creation_and_does_not_drift(set_clock):
    created = create_schedule("often", report, every=timedelta(minutes=7)).describe().created_at
    set_clock("2030-01-01 00:40")
    assert fire_due("default") == 1
    assert get_schedule("often").describe().next_at == created + timedelta(minutes=14)


@pytest.mark.parametrize(
    ("overlap", "during", "after"),
    [
        ("skip", ["waiting"], ["succeeded"]),
        ("allow", ["waiting", "waiting"], ["succeeded", "waiting"]),
        ("queue", ["waiting", "queued"], ["succeeded", "waiting"]),
        ("cancel", ["cancelled", "waiting"], None),
    ],
)
def test_overlap(flows, set_clock, overlap, during, after):
    create_schedule("hourly", long_report, "@hourly", overlap=overlap)
    for time in ("01:00", "02:00"):
        set_clock(f"2030-01-01 {time}")
        fire_due("default")
        flows.drain()
    assert statuses() == during
    if after:
        handles()[0].signal("finish")
        flows.drain()
        assert statuses() == after


def test_a_step_with_arguments_and_options(flows, set_clock):
    account = Account.objects.create(name="old")
    tuned = bill.using(queue="billing", priority=5, tags={"tenant": 7}, retry=Retry(attempts=9))
    create_schedule("bill", tuned, "@hourly", args=(account,), kwargs={"cents": 5})
    Account.objects.update(name="new")
    set_clock("2030-01-01 01:00")
    fire_due("default")
    flows.drain()
    run = WorkflowRun.objects.get()
    assert (run.queue, run.priority, run.tags) == ("billing", 5, {"tenant": "7", "schedule": "bill"})
    assert (run.options["overrides"]["retry"]["attempts"], run.subjects) == (9, [f"app.account:{account.pk}"])
    assert handles()[0].result() == ("new", 5, 1)


def test_creating_joins_the_transaction_and_is_idempotent(set_clock):
    with transaction.atomic():
        create_schedule("mine", report, "@daily")
        transaction.set_rollback(True)
    with pytest.raises(ScheduleNotFound, match="'mine'"):
        get_schedule("mine")

    assert [create_schedule("mine", report, "@daily").created for _ in range(2)] == [True, False]
    with pytest.raises(KeyConflict, match="Delete it first"):
        create_schedule("mine", long_report, "@daily")
    assert create_schedule("mine", report, "@hourly").describe().next_at == utc("2030-01-01 01:00")
    get_schedule("mine").delete()
    assert next_due_at("default") is None


def test_a_pause_starts_nothing_and_is_not_made_up(set_clock):
    hourly = create_schedule("hourly", report, "@hourly", missed="all")
    hourly.pause()
    create_schedule("hourly", report, "5 * * * *", missed="all")
    set_clock("2030-01-01 04:30")
    assert (next_due_at("default"), fire_due("default")) == (None, 0)
    hourly.resume()
    assert (fire_due("default"), hourly.describe().next_at) == (0, utc("2030-01-01 05:05"))


def test_run_now_and_backfill(flows, set_clock):
    hourly = create_schedule("hourly", report, "@hourly")
    hourly.pause()
    extra = hourly.run_now()
    first = hourly.backfill(utc("2029-12-31 22:00"), utc("2029-12-31 23:00"))
    second = hourly.backfill(utc("2029-12-31 23:00"), utc("2040-01-01"))
    flows.drain()
    assert extra.result().minute == 30
    found = [(handle.result().hour, handle.created) for handle in first + second]
    assert found == [(22, True), (23, True), (23, False), (0, True)]
    with pytest.raises(InvalidValue, match="in parts"):
        hourly.backfill(utc("1990-01-01"), utc("2030-01-01"))
    with pytest.raises(InvalidValue, match="start <= end"):
        hourly.backfill(utc("2029-02-01"), utc("2029-01-01"))


def test_async_forms(set_clock):
    async def steer():
        await acreate_schedule("hourly", report, "@hourly")
        hourly = await aget_schedule("hourly")
        await hourly.apause()
        return await hourly.adescribe()

    assert async_to_sync(steer)().paused


@pytest.mark.parametrize(
    "damage", [{"cron": "nonsense"}, {"timezone": "Gone/Away"}, {"input": "{"}, {"every": 0}]
)
def test_a_bad_row_stops_no_other_and_keeps_its_tick(set_clock, damage):
    good = create_schedule("bad", report, "@hourly").describe()
    create_schedule("good", report, "@hourly")
    Schedule.objects.filter(name="bad").update(**damage)
    set_clock("2030-01-01 01:00")
    assert fire_due("default") == 1
    assert get_schedule("bad").describe().error
    assert next_due_at("default") > utc("2030-01-01 01:00:50").timestamp()

    Schedule.objects.filter(name="bad").update(**{column: getattr(good, column) for column in damage})
    set_clock("2030-01-01 01:02")
    assert (fire_due("default"), get_schedule("bad").describe().error) == (1, "")


def test_a_process_without_the_workflow_leaves_the_schedule_alone(set_clock):
    create_schedule("theirs", report, "@hourly")
    Schedule.objects.update(workflow="other.report")
    set_clock("2030-01-01 01:00")
    assert (next_due_at("default"), fire_due("default")) == (None, 0)
    assert Schedule.objects.get().next_at == utc("2030-01-01 01:00")


def test_many_fire_in_batches(set_clock, django_assert_max_num_queries):
    template = create_schedule("0", report, "@hourly", missed="skip").describe()
    columns = {field.attname: getattr(template, field.attname) for field in Schedule._meta.fields[2:]}
    Schedule.objects.bulk_create(Schedule(name=str(number), **columns) for number in range(1, 600))
    set_clock("2030-01-01 01:00")
    with django_assert_max_num_queries(12):
        assert fire_due("default") == 600


@pytest.mark.parametrize("meanwhile", ["pause", "takeover"])
def test_a_process_that_froze_with_a_claim_fires_nothing_late(set_clock, monkeypatch, meanwhile):
    hourly = create_schedule("hourly", report, "@hourly", overlap="allow")
    work_out = firing._firing

    def freeze(row, now):
        monkeypatch.undo()
        if meanwhile == "pause":
            hourly.pause()
        else:
            assert fire_due("default") == 0
            set_clock("2030-01-01 02:00:06")
            assert fire_due("default") == 1
        return work_out(row, now)

    monkeypatch.setattr(firing, "_firing", freeze)
    set_clock("2030-01-01 01:00")
    assert fire_due("default") == 0
    assert hourly.describe().next_at == (None if meanwhile == "pause" else utc("2030-01-01 03:00"))


def test_a_locked_schedule_holds_up_no_other(other_connection):
    for name in ("locked", "free"):
        create_schedule(name, report, every=3600)
    Schedule.objects.update(next_at=utc("2020-01-01"), due_at=utc("2020-01-01"))
    with other_connection.transaction():
        other_connection.execute("SELECT FROM durableflows_schedule WHERE name = 'locked' FOR UPDATE")
        assert fire_due("default") == 1
    assert fire_due("default") == 1
