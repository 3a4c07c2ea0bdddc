"""What `run_workflow_worker` does with its options."""

import os

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder
from django.utils import translation

from durableflows import RunStatus, atomic_step, get_handle, run_ended, step, workflow
from durableflows.models import Worker
from tests.app.models import Row
from tests.support.probes import gate, reached, trace, traces, until


@step
def held():
    gate("held")


@step
def speak(language):
    before = translation.get_language()
    translation.activate(language)
    return before


@atomic_step
def write_to_shard():
    Row.objects.using("shard").create(run="shard")


@workflow(queue="payments")
def payment():
    return "paid"


def on_ended(run, **_):
    trace("ended", f"{run.status} {Row.objects.count()}")


if __name__ in os.environ.get("DURABLEFLOWS_TEST_MODULES", ""):
    run_ended.connect(on_ended)


def test_it_says_at_once_that_migrations_are_missing(db):
    MigrationRecorder(connection).record_unapplied("durableflows", "0002_functions")
    with pytest.raises(
        CommandError, match=r"unapplied migrations \(0002_functions\). Run: manage.py migrate"
    ):
        call_command("run_workflow_worker", "--verbosity", 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--threads", "0"], "--threads: expected a whole number of 1 or more"),
        (["--processes", "two"], "--processes: expected a whole number"),
        (["--shutdown-timeout", "nan"], "--shutdown-timeout: expected a duration"),
        (["--database", "missing"], "must be an alias in DATABASES"),
        (["--queues", " , "], "names no queue"),
    ],
)
def test_bad_options_are_named(db, options, message):
    with pytest.raises(CommandError, match=message):
        call_command("run_workflow_worker", *options)


def test_a_run_that_no_worker_can_take_stays_queued_and_says_why(workers):
    handle = payment.start()
    assert "No worker is running" in handle.reason()

    old = workers.start(modules=[])
    old.says(f"does not know {payment.name!r}")
    assert f"No live worker knows {payment.name}" in handle.reason()

    workers.start("--queues", "orders, shipping")
    until(lambda: "No live worker takes queue 'payments'" in handle.reason())
    assert handle.status() == RunStatus.QUEUED

    workers.burst("--queues", "orders, payments")
    assert handle.result(0) == "paid"
    assert traces("ended") == ["succeeded 0"]


def test_waiting_steps_share_a_few_connections(workers):
    held.start_many([()] * 100)
    workers.start("--threads", 100)
    reached("held", 100)
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
            "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
        assert cursor.fetchone()[0] <= 10


def test_one_runs_context_does_not_leak_into_the_next(workers):
    handles = speak.start_many([("fr",), ("de",)])
    workers.burst("--threads", 1)
    assert [handle.result(0) for handle in handles] == ["en-us", "en-us"]


@pytest.mark.django_db(transaction=True, databases=["default", "shard"])
def test_it_serves_the_database_that_it_is_given(workers):
    here, there = payment.start(), write_to_shard.using(database="shard").start()
    workers.burst("--database", "shard")
    assert (here.status(), there.status()) == (RunStatus.QUEUED, RunStatus.SUCCEEDED)
    assert (Row.objects.count(), Row.objects.using("shard").count()) == (0, 1)


def test_reload_tries_a_blocked_run_again_under_the_edited_code(workers, tmp_path):
    source = "from durableflows import workflow\n@workflow(name='edited')\ndef edited():\n    return {}\n"
    module = tmp_path / "project" / "edited_module.py"
    module.parent.mkdir()
    module.write_text(source.format("a_typo"))
    env = {"PYTHONPATH": str(module.parent), "PYTHONDONTWRITEBYTECODE": "1"}
    worker = workers.start("--reload", modules=["edited_module"], env=env)
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT enqueue_workflow('edited', key => 'edited')")
        handle = get_handle("edited")
        until(lambda: handle.status() == RunStatus.BLOCKED)
        assert "a_typo" in handle.reason()
        module.write_text(source.format("'mended'"))
        assert handle.result(60) == "mended"
    finally:
        assert worker.stop() == 0
    assert not Worker.objects.exists()
