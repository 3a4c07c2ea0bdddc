import json

import pytest
from django.db import connection

from durableflows import get_handle, step, workflow
from durableflows.models import FailedAttempt, InboxItem, WorkflowRun, WorkflowStep
from durableflows.operations.search import find_runs
from durableflows.operations.showing import TOO_LARGE, describe_history, describe_run, describe_runs
from tests.operations.flows import approval, pay


@step
def make_text(size):
    return "x" * size


@workflow
def many_steps(sizes):
    for size in sizes:
        make_text(size)


def everything(as_text):
    runs = list(find_runs("default"))
    return json.dumps(
        [[describe_run(run, as_text=as_text), describe_history(run, as_text=as_text)] for run in runs]
    )


@pytest.mark.parametrize("as_text", [False, True])
def test_secrets_stay_hidden_even_once_the_code_is_gone(flows, as_text):
    pay.using(tags={"api_key": "hush"}).start(19, "1111-hush")
    approval.start().signal("other", {"password": "hush"})
    with connection.cursor() as cursor:
        cursor.execute("SELECT enqueue_workflow('ops.pay', '[23, \"2222-hush\"]')")
        cursor.execute("SELECT enqueue_workflow('ops.approval', key => 'k')")
        cursor.execute('SELECT signal_workflow(\'k\', \'other\', \'{"secret": "hush", "by": "ann"}\')')
    flows.drain()
    assert "hush" not in everything(as_text)
    assert "ann" in everything(as_text)

    WorkflowRun.objects.update(workflow="gone.workflow")
    WorkflowStep.objects.update(name="gone.step")
    assert "hush" not in everything(as_text)


@pytest.mark.parametrize("as_text", [False, True])
def test_damaged_values_are_shown_as_unreadable(flows, outage, as_text):
    pay.start(1)
    approval.using(key="k").start()
    get_handle("k").signal("other")
    flows.advance(60)
    WorkflowRun.objects.update(input="{", result="[1", error="nonsense")
    WorkflowStep.objects.update(arguments="{", outcome="{", heartbeat="{")
    FailedAttempt.objects.update(error="{")
    InboxItem.objects.update(payload="{", payload_is_plain=True)
    assert "<unreadable value>" in everything(as_text)


def test_a_failed_step_shows_each_attempt(flows, outage):
    pay.start(1)
    flows.advance(60)
    (entry,) = describe_history(WorkflowRun.objects.get())["entries"]
    assert (entry["name"], entry["status"], entry["error"]["type"]) == (
        "ops.charge",
        "failed",
        "ConnectionError",
    )
    assert [attempt["number"] for attempt in entry["failed_attempts"]] == [1, 2]
    assert "raise ConnectionError" in entry["failed_attempts"][0]["error"]["traceback"]


def test_pages_take_a_fixed_number_of_queries_and_leave_out_large_values(
    flows, django_assert_max_num_queries
):
    flows.run(many_steps, [1, 60_000, 3, 4, 5])
    run = WorkflowRun.objects.get()
    with django_assert_max_num_queries(2):
        page = describe_history(run, limit=3)
    assert ([entry["result"] for entry in page["entries"]], page["next"]) == (["x", TOO_LARGE, "xxx"], 3)
    assert describe_history(run, start=3, limit=2)["next"] is None
    assert len(describe_history(run, start=1, limit=1)["entries"][0]["result"]) == 60_000

    approval.start_many([()] * 20)
    with django_assert_max_num_queries(4):
        assert "No worker" in describe_runs("default", list(find_runs("default")))[0]["reason"]
