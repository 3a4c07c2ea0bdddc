from contextlib import suppress

import pytest

from durableflows import (
    Cancelled,
    KeyConflict,
    RunFailed,
    StepTimeout,
    WaitTimeout,
    current_run,
    first,
    gather,
    get_handle,
    pause_queue,
    set_tags,
    sleep,
    step,
    wait_for_signal,
    workflow,
)
from durableflows.models import WorkflowRun
from tests.app.models import Account
from tests.engine.kit import Declined, blocked_by, decline, echo, failure, receiver, started, write, written


@workflow
def napper(seconds, code=None):
    sleep(seconds)
    return decline(code) if code else seconds


@workflow
def tidy(depth):
    try:
        return tidy(depth - 1) if depth else wait_for_signal("never")
    except Cancelled:
        write(f"tidied {depth}")
        raise


@workflow
def introspect(row=None):
    return current_run()


@step
def open_siblings(_):
    return WorkflowRun.objects.filter(kind="step", ended_at=None).count()


def children_of(handle):
    return [get_handle(run.pk) for run in WorkflowRun.objects.filter(parent=handle.id).order_by("pk")]


def test_a_child_gives_its_result_or_raises_its_own_error(flows):
    def body():
        try:
            napper(1, "late")
        except Declined as error:
            return error.code, napper(2), napper.start(3).result(), gather([])

    handle = started(flows, body)
    flows.advance(10)
    assert handle.result() == ("late", 2, 3, [])


def test_gather_waits_for_all_and_raises_the_first_failure_in_order(flows):
    handle = started(flows, lambda: gather(napper.start_many([(20, "slow"), (1, "fast"), (30,)])))
    flows.advance(25)
    assert handle.progress().children == {"failed": 2, "waiting": 1}
    assert handle.status() == "waiting"
    flows.advance(10)
    assert failure(handle).code == "slow"


def test_gather_can_return_exceptions_and_take_a_handle_twice(flows):
    def body():
        twice = napper.start(1)
        return [str(each) for each in gather([twice, decline.start(), twice], return_exceptions=True)]

    handle = started(flows, body)
    flows.advance(2)
    assert handle.result() == ["1", "declined: no funds", "1"]


def test_the_winner_of_first_stays_the_winner(flows):
    def body():
        racing, order = [napper.start(n) for n in (30, 10, 20)], []
        with suppress(WaitTimeout):
            order.append(first(racing, timeout=5))
        while racing:
            racing.remove(winner := first(racing))
            order.append(winner.result())
        return order

    handle = started(flows, body)
    flows.advance(40)
    assert handle.result() == [10, 20, 30]


def test_map_keeps_to_its_limit_and_its_order(flows):
    handle = started(flows, lambda: (open_siblings.map(range(7), limit=3), echo.map("abc"), echo.map([])))
    running, *rest = handle.result()
    assert (len(running), max(running), rest) == (7, 3, [["a", "b", "c"], []])


def test_a_child_inherits_tags_and_priority(flows):
    def body(row):
        set_tags(stage="two")
        return introspect.using(tags={"own": 1})(row)

    account = Account.objects.create(name="a")
    handle = started(flows, body, account, tags={"tenant": "a"}, priority=7)
    info = handle.result()
    assert (info.parent_id, info.tags) == (handle.id, {"tenant": "a", "stage": "two", "own": "1"})
    row = WorkflowRun.objects.get(pk=info.id)
    assert (row.priority, row.subjects) == (7, [f"app.account:{account.pk}"])


def test_an_ending_parent_cancels_its_children_unless_detached(flows):
    handle = started(flows, lambda: (tidy.start(0), tidy.using(detached=True).start(0), None)[2])
    assert [child.status() for child in children_of(handle)] == ["cancelled", "waiting"]


@pytest.mark.parametrize(
    ("action", "status", "tidied"), [("cancel", "cancelled", 3), ("terminate", "terminated", 0)]
)
def test_cancel_and_terminate_reach_all_descendants(flows, action, status, tidied):
    handle = tidy.start(2)
    flows.drain()
    getattr(handle, action)()
    flows.drain()
    assert list(WorkflowRun.objects.values_list("status", flat=True)) == [status] * 3
    assert len(written()) == tidied


@pytest.mark.parametrize("action", ["cancel", "terminate"])
def test_a_child_that_someone_else_stops_fails_its_parent(flows, action):
    handle = started(flows, receiver)
    getattr(children_of(handle)[0], action)("by hand")
    flows.drain()
    assert handle.status() == "failed"
    assert isinstance(failure(handle), RunFailed)
    assert "by hand" in str(failure(handle))


def test_a_parent_signals_steers_and_reads_its_children(flows):
    def body():
        answering, doomed = receiver.start(), receiver.start()
        answering.signal("go", "hello")
        doomed.cancel()
        with suppress(RunFailed):
            doomed.result()
        return answering.result(), doomed.status().value

    assert started(flows, body).result() == ("hello", "cancelled")


def test_a_keyed_child_is_shared_and_a_conflict_can_be_caught(flows):
    def body(name):
        try:
            return receiver.using(key="shared")(name)
        except KeyConflict:
            return "conflict"

    parents = [started(flows, body, name) for name in ("go", "go", "other")]
    get_handle("shared").signal("go", 7)
    parents.append(started(flows, body, "go"))
    assert [parent.result() for parent in parents] == [7, 7, "conflict", 7]


def test_a_workflow_waits_for_a_run_that_it_did_not_start(flows):
    napper.using(key="other").start(5)
    handle = started(flows, lambda: get_handle("other").result())
    flows.advance(6)
    assert handle.result() == 5


def test_a_childs_timeout_is_its_cancel_and_the_parents_failure(flows):
    handle = started(flows, lambda: tidy.using(timeout=60)(0))
    flows.advance(61)
    assert "passed its timeout of 60 s" in str(failure(handle))
    assert written() == ["tidied 0"]


def test_a_step_that_no_worker_takes_passes_its_queue_timeout(flows):
    pause_queue("idle")
    handle = started(flows, lambda: write.using(queue="idle", queue_timeout=60)("x"))
    flows.advance(61)
    assert isinstance(failure(handle), StepTimeout)


@pytest.mark.parametrize(
    "call", [lambda step: step(1), lambda step: step.map([1, 2, 3], 2), lambda step: gather([step.start(1)])]
)
def test_a_cancel_needs_no_worker_for_the_steps_that_are_queued(flows, call):
    pause_queue("idle")
    handle = started(flows, lambda: call(echo.using(queue="idle")))
    handle.cancel()
    flows.drain()
    assert set(WorkflowRun.objects.values_list("status", flat=True)) == {"cancelled"}


@pytest.mark.parametrize(
    ("misuse", "reason"),
    [
        (lambda: gather([echo(1)]), "takes handles"),
        (lambda: first([]), "at least one"),
        (lambda: echo.map([1], limit=0), "limit must be"),
        (lambda: receiver.using(database="shard").start(), "parent's database"),
    ],
)
def test_misuse_blocks_the_run(flows, misuse, reason):
    assert reason in blocked_by(started(flows, misuse))
