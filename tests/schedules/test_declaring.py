"""Each call of deploy() stands for a worker with that version of the code."""

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.core.management.base import SystemCheckError

from durableflows import Refused, create_schedule, get_schedule, schedule, workflow
from durableflows.models import Schedule
from durableflows.schedules.declaring import declarations
from durableflows.schedules.firing import fire_due, next_due_at, sync_declared


@workflow(name="digest")
def digest(region="all"):
    return region


def deploy(*crons):
    declarations.clear()
    for cron in crons:
        schedule(cron)(digest)
    sync_declared("default")


def cron():
    return Schedule.objects.get().cron


def test_several_on_one_workflow(set_clock):
    schedule("0 1 * * *", name="eu", args=("eu",))(schedule("@hourly")(schedule("@daily")(digest)))
    sync_declared("default")
    assert sorted(Schedule.objects.values_list("name", flat=True)) == ["digest", "digest:2", "eu"]
    set_clock("2030-01-01 01:00")
    assert fire_due("default") == 2


def test_an_edit_wins_at_once_and_a_restarted_old_worker_does_not_undo_it(set_clock):
    deploy("0 3 * * *")
    deploy("0 4 * * *")
    deploy("0 3 * * *")
    assert cron() == "0 4 * * *"
    set_clock("2030-01-01 04:00")
    assert fire_due("default") == 1  # the old worker fires the new time


def test_a_rollback_wins_once_the_newer_workers_are_gone(set_clock):
    deploy("0 3 * * *")
    for minute in ("30:01", "30:50", "31:40"):
        set_clock(f"2030-01-01 00:{minute}")
        deploy("0 4 * * *")
        deploy("0 3 * * *")
        assert cron() == "0 4 * * *"
    set_clock("2030-01-01 00:33")
    deploy("0 3 * * *")
    assert cron() == "0 3 * * *"


def test_a_tick_that_fell_due_during_the_deploy_is_kept(set_clock):
    deploy("0 3 * * *")
    set_clock("2030-01-01 03:05")
    deploy("0 2 * * *")
    assert fire_due("default") == 1
    assert f"{Schedule.objects.get().next_at:%d %H}" == "02 02"


def test_a_pause_survives_edits_and_removal(set_clock):
    schedule("@hourly")(digest)
    get_schedule("digest").pause()  # before any worker has run
    deploy("@daily")
    set_clock("2030-02-01")
    deploy()
    deploy("@hourly")
    assert (Schedule.objects.get().paused, next_due_at("default")) == (True, None)


def test_a_removed_schedule_stops_at_once_and_is_forgotten_after_a_day(set_clock):
    deploy("@hourly")
    set_clock("2030-01-01 05:00")
    deploy()
    assert (next_due_at("default"), fire_due("default"), Schedule.objects.count()) == (None, 0, 1)
    set_clock("2030-01-02 05:00")
    deploy()
    assert Schedule.objects.count() == 0


def test_code_without_the_workflow_never_drops_its_schedule(set_clock):
    deploy("@hourly")
    Schedule.objects.update(workflow="other.digest")
    set_clock("2031-01-01")
    deploy()
    assert Schedule.objects.count() == 1


def test_a_schedule_for_another_database_has_no_row_here(set_clock):
    schedule("@daily")(digest.using(database="shard"))
    sync_declared("default")
    assert not Schedule.objects.exists()


def test_a_bad_declaration_stops_no_other(set_clock, caplog):
    deploy("61 * * * *", "@daily")
    assert (cron(), "Bad minute" in caplog.text) == ("0 0 * * *", True)


def test_a_declared_schedule_is_changed_only_in_code(set_clock):
    deploy("@daily")
    for change in (get_schedule("digest").delete, lambda: create_schedule("digest", digest, "@hourly")):
        with pytest.raises(Refused, match="declared in code"):
            change()


@pytest.mark.parametrize(
    ("when", "options", "message"),
    [
        ("0 25 * * *", {}, r"Bad hour in the cron expression '0 25 \* \* \*'"),
        ("0 0 3 * * *", {}, "has 5 fields"),
        ("0 0 31 2 *", {}, "Bad day-of-month"),
        ("0 0 */20 * 1#2", {}, "No date matches"),
        ("@dayly", {}, "Did you mean '@daily'"),
        ("@daily", {"timezone": "Europe/Madird"}, "Did you mean 'Europe/Madrid'"),
        ("@daily", {"timezone": "../x"}, "There is no time zone"),
        ("@daily", {"missed": "never"}, "missed must be 'latest' or"),
        ("@daily", {"time_zone": "UTC"}, "Did you mean 'timezone'"),
        ("@daily", {"every": 5}, "either a cron expression"),
        ("@daily", {"args": (1, 2)}, "too many positional"),
        (None, {"every": 0}, "at least 0.1 seconds"),
    ],
)
def test_a_fault_fails_the_system_check(when, options, message):
    schedule(when, **options)(digest)
    with pytest.raises(SystemCheckError, match=f"@schedule digest: .*{message}"):
        call_command("check", tags=["durableflows"])


def test_misplaced_decorators():
    with pytest.raises(ImproperlyConfigured, match="above @workflow"):
        schedule("@daily")(lambda: None)
    with pytest.raises(ImproperlyConfigured, match="needs a time"):
        schedule(digest)
    with pytest.raises(ImproperlyConfigured, match="Two schedules"):
        schedule("@daily", name="x")(schedule("@hourly", name="x")(digest))
