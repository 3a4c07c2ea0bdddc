from datetime import timedelta

import pytest
from django.db import connection
from django.db.models import F

from durableflows import (
    NonRetryableError,
    Retry,
    RunNotFound,
    atomic_step,
    continue_as_new,
    current_step,
    get_handle,
    outbox_handler,
    publish,
    step,
    wait_for_signal,
    workflow,
)
from durableflows.models import FailedAttempt, InboxItem, OutboxMessage, WorkflowRun, WorkflowStep
from durableflows.store import pruning
from durableflows.store.pruning import prune
from tests.app.models import Row
from tests.support.probes import until

DAY = 86400


@atomic_step
def write(name):
    return Row.objects.create(run=name).pk


@step(retry=Retry(initial=0.001))
def flaky():
    if current_step().attempt == 1:
        raise ConnectionError


@workflow
def job(name):
    write(name)
    return write(name)


@workflow
def waiter():
    return wait_for_signal("go")


@workflow
def parent(then):
    job("child")
    if then == "fail":
        raise NonRetryableError
    if then == "detach":
        return waiter.using(detached=True).start().id
    return wait_for_signal("go") if then == "wait" else write("parent")


@workflow
def watcher():
    get_handle("watched").result()
    wait_for_signal("go")


@workflow
def forever(total):
    flaky()
    job("child")
    continue_as_new(total + wait_for_signal("add"))


@outbox_handler("retention.test")
def handler(message): ...


def age(*handles):
    """Makes the runs, or all that has happened, two days older."""
    older = {"ended_at": F("ended_at") - timedelta(days=2)}
    if handles:
        WorkflowRun.objects.filter(pk__in=[handle.id for handle in handles]).update(**older)
    else:
        WorkflowRun.objects.update(**older)
        WorkflowStep.objects.update(**older)


def pruned():
    return prune("default", DAY).runs


def test_only_runs_that_ended_long_enough_ago_go_and_they_go_whole(flows):
    old, waiting = parent.start("end"), waiter.start()
    old.signal("unread")
    flows.drain()
    age()
    recent = job.start("recent")
    flows.drain()
    assert pruned() == 2
    assert set(WorkflowRun.objects.values_list("pk", flat=True)) == {waiting.id, recent.id}
    assert set(WorkflowStep.objects.values_list("run", flat=True)) == {waiting.id, recent.id}
    assert not InboxItem.objects.exists()


@pytest.mark.parametrize("then", ["wait", "fail"])
def test_a_child_stays_while_its_parent_is_open_or_can_be_retried(flows, then):
    parent.start(then)
    flows.drain()
    WorkflowRun.objects.exclude(parent=None).update(ended_at=F("ended_at") - timedelta(days=2))
    assert (pruned(), WorkflowRun.objects.count()) == (0, 2)


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_detached_child_is_kept_for_its_own_time(flows, has_ended):
    handle = parent.start("detach")
    flows.drain()
    age()
    child = get_handle(str(handle.result()))
    if has_ended:
        child.signal("go", 1)
        flows.drain()
    assert pruned() == 2
    assert WorkflowRun.objects.get().pk == child.id


def test_an_original_stays_as_long_as_its_fork(flows):
    original = parent.start("end")
    flows.drain()
    age()
    fork = original.fork("write")
    assert pruned() == 0
    flows.drain()
    age(fork)
    assert pruned() + pruned() == 3


def test_a_run_stays_while_an_open_run_holds_its_outcome(flows):
    job.using(key="watched").start("watched")
    watching = watcher.start()
    flows.drain()
    age()
    assert pruned() == 0
    watching.signal("go")
    flows.drain()
    age()
    assert pruned() == 2


def test_old_histories_go_and_dedupe_still_holds(flows, monkeypatch):
    monkeypatch.setattr(pruning, "ROWS_PER_BATCH", 1)
    handles = [forever.start(0), forever.start(0)]
    for handle in handles:
        handle.signal("add", 1, dedupe="once")
        handle.signal("add", 10)
        handle.signal("unread", 5)
    flows.advance(5)
    assert (pruned(), InboxItem.objects.exclude(payload=None).count()) == (0, 6)
    age()
    assert pruned() == 4  # the children of the two earlier histories of each

    run = WorkflowRun.objects.get(pk=handles[0].id)
    assert min(run.steps.values_list("position", flat=True)) == run.history_start
    assert FailedAttempt.objects.filter(run=run).count() == run.children.count() == 1
    assert list(run.inbox.order_by("pk").values_list("name", "payload")) == [("add", None), ("unread", "5")]
    handles[0].signal("add", 1, dedupe="once")
    handles[0].signal("add", 100)
    flows.advance(5)
    run.refresh_from_db()
    assert run.input == "[[111],{}]"


def test_delivered_messages_go_and_unhandled_ones_stay(flows):
    publish("retention.test", {})
    publish("nobody.listens", {})
    flows.drain()
    assert prune("default", DAY) == (0, 0)
    assert prune("default", 0).messages == 1
    assert OutboxMessage.objects.get().topic == "nobody.listens"


def test_it_works_in_batches_past_kept_runs_and_stops_when_asked(flows, monkeypatch):
    monkeypatch.setattr(pruning, "RUNS_PER_PAGE", 2)
    monkeypatch.setattr(pruning, "ROWS_PER_BATCH", 1)
    for _ in range(3):
        parent.start("wait")
    flows.drain()
    job.start_many([("bulk",)] * 7)
    flows.drain()
    age()
    assert prune("default", DAY, lambda: WorkflowRun.objects.count() <= 11).runs == 2
    assert pruned() == 5


@pytest.mark.parametrize("locked", ["parent_id IS NULL", "parent_id IS NOT NULL"])
def test_a_locked_run_is_left_for_the_next_pass(other_connection, flows, locked):
    parent.start("end")
    flows.drain()
    age()
    with other_connection.transaction():
        other_connection.execute(f"SELECT FROM durableflows_workflowrun WHERE {locked} FOR UPDATE")
        assert pruned() == 0
    assert pruned() == 2


def test_a_worker_killed_while_pruning_leaves_whole_runs_and_the_key_starts_afresh(workers, other_connection):
    first = job.using(key="job").start("job")
    workers.burst()
    earlier = first.result()
    age()

    def pruner_waits():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'durableflows_failedattempt'::regclass "
                "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
            )
            return cursor.fetchone()

    with other_connection.transaction():  # holds it up after it has deleted the history
        other_connection.execute("LOCK durableflows_failedattempt IN SHARE MODE")
        worker = workers.start(RETENTION=DAY)
        until(pruner_waits)
        worker.kill()
    assert [entry.name for entry in first.history()] == [write.name] * 2
    assert not job.using(key="job").start("job").created

    other_connection.execute("SELECT FROM durableflows_workflowrun FOR UPDATE")  # the dead one's lock is gone
    workers.start(RETENTION=DAY).says("Pruned 1 runs")
    with pytest.raises(RunNotFound):
        get_handle("job")
    assert job.using(key="job").start("job").result(timeout=60) == earlier + 2
    assert (Row.objects.count(), WorkflowStep.objects.count()) == (4, 2)
