import uuid
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from durableflows import pause_queue
from durableflows.models import Work, Worker
from durableflows.operations import health as module
from durableflows.operations.health import health, throughput
from tests.operations.flows import approval, buggy, pay


def enlist(queues=None, workflows=("ops.pay", "ops.approval", "ops.buggy"), lease=60, host="here"):
    now = timezone.now()
    return Worker.objects.create(
        id=uuid.uuid4(), host=host, pid=1, threads=4, queues=queues, workflows=list(workflows), version="v",
        started_at=now, expires_at=now + timedelta(seconds=lease),
    )  # fmt: skip


def problems():
    return [(problem.code, problem.queue, problem.workflow) for problem in health("default").problems]


def test_problems_name_their_cause(flows):
    enlist(lease=-60)
    assert problems() == [("no_worker", None, None)]
    enlist(["default"], ["ops.buggy", "ops.approval"])
    assert problems() == []

    buggy.start()
    flows.drain()
    pay.start(1)
    approval.using(queue="mail").start()
    assert problems() == [
        ("unserved_queue", "mail", None),
        ("unknown_workflow", "default", "ops.pay"),
        ("blocked_runs", None, "ops.buggy"),
    ]
    assert "KeyError" in health("default").problems[-1].message
    pause_queue("mail")
    assert ("unserved_queue", "mail", None) not in problems()


def test_the_backlog_counts_what_is_due_up_to_a_cap(db, monkeypatch):
    approval.start_many([()] * 3)
    approval.using(priority=5).start()
    approval.using(run_after=3600).start()
    late = approval.using(run_after=3600).start()
    Work.objects.filter(run=late.id).update(due_at=timezone.now() - timedelta(seconds=500))

    (queue,) = health("default").queues
    assert (queue.name, str(queue.backlog), queue.served) == ("default", "5", False)
    assert queue.oldest_wait >= 500
    monkeypatch.setattr(module, "COUNT_CAP", 2)
    assert str(health("default").queues[0].backlog) == "2+"


def test_runs_behind_their_key_are_counted_apart(db, settings):
    settings.DURABLEFLOWS = {"QUEUES": {"default": {"concurrency_per_key": 1}}}
    approval.using(concurrency_key="k").start_many([()] * 3)
    assert str(health("default").queues[0].held) == "3"


def test_throughput_is_exact_for_few_runs(flows, outage):
    pay.start(1)
    flows.advance(100)
    outage.clear()
    pay.start_many([(1,)] * 3)
    flows.advance(10)
    buckets = throughput("default", 180, 3)
    assert [(each.succeeded, each.failed, each.estimated) for each in buckets] == [
        (0, 0, False),
        (0, 1, False),
        (3, 0, False),
    ]


def test_throughput_estimates_many_runs_and_misses_no_rare_failure(db, monkeypatch):
    monkeypatch.setattr(module, "THROUGHPUT_ROWS", 200)
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO durableflows_workflowrun (id, workflow, status, queue, input, created_at, ended_at) "
            "SELECT md5(n::text)::uuid, 'w', CASE WHEN n <= 3 THEN 'failed' ELSE 'succeeded' END, 'q', '', now(), "
            "now() - interval '1 minute' FROM generate_series(1, 5000) n"
        )
    earlier, latest = throughput("default", 3600, 2)
    assert (earlier.succeeded, latest.failed, latest.estimated) == (0, 3, True)
    assert latest.succeeded == pytest.approx(5000, rel=0.2)
