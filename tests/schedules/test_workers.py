from datetime import timedelta

from django.db.models import F

from durableflows import atomic_step, create_schedule
from durableflows.models import Schedule, Work, Worker, WorkflowRun
from tests.app.models import Row
from tests.support.probes import until


@atomic_step
def note(name, scheduled_at):
    Row.objects.create(run=name, step=int(scheduled_at.timestamp()))


def go_back(**by):
    """As if the schedules had been made that long ago, and no worker had run since."""
    Schedule.objects.update(
        **{name: F(name) - timedelta(**by) for name in ("created_at", "next_at", "due_at")}
    )


def test_five_workers_race_for_missed_and_due_ticks(workers, other_connection):
    for missed in ("skip", "latest", "all"):
        create_schedule(missed, note, every=3600, missed=missed, args=(missed,))
    go_back(hours=4, minutes=30)
    with other_connection.transaction():  # all five see the ticks before any can take one
        other_connection.execute("SELECT FROM durableflows_schedule FOR UPDATE")
        workers.start("--processes", 5, "--threads", 2, modules=[__name__, "tests.schedules.declared"])
        until(lambda: Worker.objects.count() == 5, timeout=90)
    behind = Schedule.objects.filter(workflow=note.name, next_at__lt=F("created_at") + timedelta(hours=5))
    until(lambda: not behind.exists())
    until(lambda: not Work.objects.filter(workflow=note.name).exists())
    assert [Row.objects.filter(run=missed).count() for missed in ("skip", "latest", "all")] == [0, 1, 4]
    caught_up = list(Row.objects.filter(run="all").order_by("pk").values_list("step", flat=True))
    assert caught_up == sorted(set(caught_up))

    until(lambda: Row.objects.filter(run="declared").exists())

    # The scheduler outlasts the loss of its connection.
    other_connection.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() "
        "AND query LIKE 'SELECT durableflows_next_tick%'"
    )
    create_schedule("live", note, every=0.2, missed="all", overlap="allow", args=("live",))
    until(lambda: Row.objects.filter(run="live").count() >= 5)
    live = Schedule.objects.get(name="live")
    fired = WorkflowRun.objects.filter(tags__schedule="live", created_at__lte=live.last_at).count()
    assert fired == (live.next_at - live.created_at) / timedelta(seconds=0.2) - 1


def test_a_burst_fires_what_is_due(workers):
    create_schedule("hourly", note, every=3600, args=("hourly",))
    go_back(hours=1)
    workers.burst()
    assert Row.objects.filter(run="hourly").count() == 1
