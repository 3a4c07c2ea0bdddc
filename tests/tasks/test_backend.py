"""The contract of Django's Tasks framework, on whichever of its two packages this Django has."""

import sys
from datetime import timedelta
from uuid import uuid4

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.utils import timezone
from django.utils.safestring import mark_safe

from durableflows import Cancelled, RecordedError, get_handle, workflow
from durableflows.contrib.tasks import DurableFlowsBackend
from durableflows.contrib.tasks_api import InvalidTask, exceptions, signals
from durableflows.models import FailedAttempt, WorkflowRun
from tests.app.models import Row
from tests.support.probes import open_gate, reached, until
from tests.tasks.app.tasks import count_rows, echo, fail, hold, introspect, write
from tests.tasks.settings import TASKS


@workflow
def not_a_task(): ...


@pytest.fixture(autouse=True)
def backend(settings):
    settings.TASKS = TASKS
    return echo.get_backend()


@pytest.mark.parametrize("use_tz", [True, False])
def test_a_result_from_enqueue_to_success(flows, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Tokyo"
    result = echo.enqueue((1, 2), mark_safe("<b>"), by={3: b"x"})
    assert (result.status, result.attempts, result.started_at, result.errors) == ("READY", 0, None, [])
    assert (result.args, result.kwargs, result.backend) == ([[1, 2], "<b>"], {"by": {"3": "x"}}, "default")
    assert abs(timezone.now() - result.enqueued_at) < timedelta(minutes=5)
    assert echo.get_result(result.id) == result
    with pytest.raises(ValueError, match="not finished"):
        _ = result.return_value

    flows.drain()
    result.refresh()
    assert (result.status, result.attempts, result.is_finished) == ("SUCCESSFUL", 1, True)
    assert result.return_value == [result.args, result.kwargs]
    assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at


def test_enqueue_is_one_statement_of_the_callers_transaction(db, django_assert_num_queries):
    with transaction.atomic():
        with django_assert_num_queries(1):
            result = echo.enqueue()
        transaction.set_rollback(True)
    with pytest.raises(exceptions.TaskResultDoesNotExist):
        result.refresh()


@pytest.mark.parametrize(("how", "kind"), [("raise", ValueError), ("result", TypeError)])
def test_a_failure_is_final_and_described(flows, how, kind):
    result = fail.enqueue(how)
    flows.advance(3600)
    result.refresh()
    (error,) = result.errors
    assert (result.status, result.attempts, error.exception_class) == ("FAILED", 1, kind)
    assert error.exception_class_path == f"builtins.{kind.__name__}"
    assert "Traceback" in error.traceback and kind.__name__ in error.traceback
    with pytest.raises(ValueError, match="failed"):
        _ = result.return_value


def test_a_recorded_name_is_not_imported(flows):
    result = fail.enqueue("raise")
    flows.drain()
    FailedAttempt.objects.update(error='{"type": "colorsys:Error", "message": ""}')
    sys.modules.pop("colorsys", None)
    assert issubclass(fail.get_result(result.id).errors[0].exception_class, RecordedError)
    WorkflowRun.objects.update(workflow="colorsys.rgb_to_hls")
    with pytest.raises(exceptions.TaskResultDoesNotExist):
        result.refresh()
    assert "colorsys" not in sys.modules


def test_a_cancelled_task_has_failed(flows):
    result = write.enqueue("never")
    get_handle(result.id).cancel()
    flows.drain()
    result.refresh()
    assert (result.status, result.errors[0].exception_class, Row.objects.count()) == ("FAILED", Cancelled, 0)


def test_priority_queue_and_run_after(flows):
    later = write.using(run_after=timezone.now() + timedelta(hours=1), queue_name="mail", priority=100)
    result = later.enqueue("later")
    for priority in (-100, 7, 0):
        write.using(priority=priority).enqueue(str(priority))
    flows.drain()
    assert list(Row.objects.order_by("pk").values_list("run", flat=True)) == ["7", "0", "-100"]
    assert (write.get_result(result.id).task, WorkflowRun.objects.get(pk=result.id).queue) == (later, "mail")
    flows.advance(3601)
    assert write.get_result(result.id).status == "SUCCESSFUL"


def test_context(flows):
    result = introspect.using(priority=3).enqueue(5)
    flows.drain()
    assert introspect.get_result(result.id).return_value == [1, result.id, "RUNNING", [5], 3]


def test_async_tasks_and_calls(flows):
    Row.objects.create(run="one")
    result = async_to_sync(count_rows.aenqueue)()
    flows.drain()
    async_to_sync(result.arefresh)()
    assert result.return_value == async_to_sync(count_rows.aget_result)(result.id).return_value == 1


def test_signals(flows, request):
    seen = []

    def note(sender, task_result, **_):
        seen.append((sender, task_result.status, len(task_result.errors)))
        if task_result.status != "READY":
            raise RuntimeError("A receiver's fault is not the task's.")

    for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
        signal.connect(note)
        request.addfinalizer(lambda signal=signal: signal.disconnect(note))
    for task in (echo, fail):
        task.enqueue("raise")
        flows.drain()
    statuses = ["READY", "RUNNING", "SUCCESSFUL", "READY", "RUNNING", "FAILED"]
    assert seen == [(DurableFlowsBackend, status, int(status == "FAILED")) for status in statuses]


def test_refusals(db, backend):
    for unknown in ("nonsense", "", None, uuid4(), not_a_task.start().id):
        with pytest.raises(exceptions.TaskResultDoesNotExist):
            backend.get_result(unknown)
    with pytest.raises(exceptions.TaskResultMismatch):
        fail.get_result(echo.enqueue().id)
    with pytest.raises(TypeError):
        echo.enqueue(timezone.now())
    for options in ({"queue_name": "other"}, {"priority": 101}):
        with pytest.raises(InvalidTask):
            echo.using(**options)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"DATABSE": "shard"}, "Did you mean 'DATABASE'"),
        ({"DATABASE": "gone"}, "an alias in DATABASES"),
        ({"MODULES": "shop.jobs"}, "a list of dotted paths"),
        ({"MODULES": ["tests.tasks.gone"]}, "cannot be imported"),
    ],
)
def test_checks(backend, options, problem):
    assert backend.check() == []
    (error,) = DurableFlowsBackend("default", {"OPTIONS": options}).check()
    assert problem in error.msg


def test_a_worker_finds_the_tasks_of_an_app(workers):
    result = hold.enqueue()
    workers.start(modules=[], env={"DJANGO_SETTINGS_MODULE": "tests.tasks.settings"})
    reached("held")
    result.refresh()
    assert (result.status, result.attempts, result.finished_at) == ("RUNNING", 1, None)
    assert result.started_at >= result.enqueued_at
    open_gate("held")
    until(lambda: hold.get_result(result.id).is_finished)
    assert hold.get_result(result.id).return_value == "let go"
