"""Both orders of each race between a run's parking and what should wake it, forced one statement at a time."""

from contextlib import suppress
from contextvars import Context
from itertools import combinations_with_replacement

import pytest

from durableflows import (
    Cancelled,
    Retry,
    RunFailed,
    StepInterrupted,
    first,
    get_handle,
    sleep,
    step,
    wait_for_signal,
    workflow,
)
from durableflows.engine import executor
from durableflows.engine.host import Host
from durableflows.models import InboxItem, WorkflowRun
from durableflows.store import dispatch
from durableflows.store.sessions import DjangoSession
from tests.engine.kit import Declined, deploy, echo, failure, receiver, scripted, sql, write, written

SESSION = DjangoSession("default")


class Interrupted(Host):
    """Lets something happen between the workflow's last read and the write that parks the run."""

    def __init__(self, before_parking):
        super().__init__("default")
        self.before_parking = before_parking

    def finish(self, claim, change):
        Context().run(self.before_parking)
        super().finish(claim, change)


def claim(definition):
    deliver()
    (claimed,) = dispatch.claim(SESSION, None, {dispatch.Lane("default", definition.name, 0): 0}, 1)
    return claimed


def advance(claimed, before_parking=lambda: None):
    Context().run(executor.advance, Interrupted(before_parking), claimed)


def deliver():
    SESSION.call("deliver", {})


@step(retry=Retry(initial=100, jitter=0))
def always_down():
    raise ConnectionError


@workflow
def ends_as(status):
    if status == "failed":
        raise Declined("no")
    return status if status == "succeeded" else wait_for_signal("never")


@workflow
def middle():
    try:
        receiver()
    except Cancelled:
        write("middle cleaned up")
        raise


MOMENTS = ("before the claim", "before the read", "before parking", "after parking")


def test_a_signal_is_consumed_once_whenever_it_commits_and_is_delivered(other_connection, flows):
    def race(committed, delivered):
        def at(moment):
            if moment == committed:
                other_connection.execute("COMMIT")
            if moment == delivered:
                deliver()

        name = f"committed {committed}, delivered {delivered}"
        handle = scripted.using(key=name).start()
        other_connection.execute(f"BEGIN; SELECT signal_workflow('{name}', 'go', '\"{name}\"')")
        at("before the claim")
        (claimed,) = dispatch.claim(SESSION, None, {dispatch.Lane("default", scripted.name, 0): 0}, 1)
        at("before the read")
        advance(claimed, lambda: at("before parking"))
        at("after parking")
        flows.drain()
        assert (handle.status(), InboxItem.objects.get(run=handle.id).position) == ("waiting", 0), name
        return name

    deploy(lambda: (write(wait_for_signal("go")), wait_for_signal("go")))
    assert [race(*moments) for moments in combinations_with_replacement(MOMENTS, 2)] == written()


@pytest.mark.parametrize("commits_first", ["signal", "timeout"])
def test_a_signal_that_races_its_waits_timeout_is_read_once_and_replays_alike(
    other_connection, flows, commits_first
):
    def body():
        try:
            got = wait_for_signal("go", 60)
        except TimeoutError:
            got = "timed out"
        write(got)
        sleep(100)
        return got, wait_for_signal("go")

    deploy(body)
    handle = scripted.using(key="k").start()
    flows.drain()
    other_connection.execute("BEGIN; SELECT signal_workflow('k', 'go', '\"racer\"')")
    if commits_first == "timeout":
        flows.advance(61)
    other_connection.execute("COMMIT")
    handle.signal("go", "second")
    flows.advance(200)
    assert handle.result() == (("racer", "second") if commits_first == "signal" else ("timed out", "racer"))
    assert written() == [handle.result()[0]]


@pytest.mark.parametrize("status", ["succeeded", "failed", "cancelled", "terminated"])
@pytest.mark.parametrize("moment", ["before the read", "before parking", "undelivered", "after parking"])
@pytest.mark.parametrize("keyed", [False, True])
def test_a_parent_wakes_however_and_whenever_its_child_ends(flows, status, moment, keyed):
    def end_child():
        child = get_handle(WorkflowRun.objects.get(workflow=ends_as.name).pk)
        {"cancelled": child.cancel, "terminated": child.terminate}.get(status, int)()
        deliver() if status == "terminated" else advance(claim(ends_as))
        assert child.status() == status
        if moment != "undelivered":
            deliver()

    def body():
        child = ends_as.using(key="child" if keyed else None).start(status)
        wait_for_signal("go")
        try:
            return child.result()
        except Declined:
            return "failed"
        except RunFailed as error:
            return status if f"was {status}" in str(error) else None

    deploy(body)
    handle = scripted.start()
    advance(claim(scripted))
    handle.signal("go")
    claimed = claim(scripted)
    if moment == "before the read":
        end_child()
    advance(claimed, end_child if moment in ("before parking", "undelivered") else lambda: None)
    if moment == "after parking":
        end_child()
    flows.drain()
    assert handle.result() == status


@pytest.mark.parametrize("action", ["cancel", "terminate"])
@pytest.mark.parametrize("moment", MOMENTS)
def test_a_grandchild_that_is_starting_does_not_escape(flows, action, moment):
    def at(reached):
        if reached == moment:
            getattr(handle, action)()
            deliver()
            deliver()  # which passes it on to the child

    deploy(middle)
    handle = scripted.start()
    advance(claim(scripted))
    at("before the claim")
    if handle.status() != "terminated":
        claimed = claim(middle)
        at("before the read")
        advance(claimed, lambda: at("before parking"))
        at("after parking")
    flows.drain()
    ending = {"cancel": "cancelled", "terminate": "terminated"}[action]
    assert set(WorkflowRun.objects.values_list("status", flat=True)) == {ending}
    assert written() == (["middle cleaned up"] if action == "cancel" else [])


@pytest.mark.parametrize("commits_last", ["start", "signal"])
def test_a_held_signal_meets_a_start_that_it_could_not_see(other_connection, flows, commits_last):
    slow, quick = (
        "SELECT signal_workflow('k', 'go', '1', hold => '1 hour')",
        f"SELECT enqueue_workflow('{receiver.name}', key => 'k')",
    )[:: 1 if commits_last == "signal" else -1]
    other_connection.execute(f"BEGIN; {slow}")
    sql(quick)
    flows.drain()
    other_connection.execute("COMMIT")
    flows.drain()
    assert get_handle("k").result() == 1


def test_a_warm_stack_keeps_to_the_backoff_that_another_worker_set(flows):
    class Warm(Host):
        def keeps_warm(self, replay_cost, wait):
            return not resumed

        def wait_warm(self, held, release):
            self.finish(held, release)
            resumed.append(Context().run(meanwhile))
            return resumed[0]

    def meanwhile():
        flows.advance(101)
        handle.signal("a reason to wake")
        return claim(scripted)

    deploy(always_down)
    handle, resumed = scripted.start(), []
    Context().run(executor.advance, Warm("default"), claim(scripted))
    assert (handle.status(), handle.history()[0].attempts) == ("waiting", 2)


def test_an_at_most_once_step_is_not_repeated_after_a_crash(flows):
    class Dying(Host):
        def function_of(self, step):
            raise KeyboardInterrupt

    deploy(always_down.using(retry=None, at_most_once=True))
    handle, claimed = scripted.start(), claim(scripted)
    with pytest.raises(KeyboardInterrupt):
        Context().run(executor.advance, Dying("default"), claimed)
    SESSION.call("write", [claimed.handed_back()])
    flows.drain()
    assert isinstance(failure(handle), StepInterrupted)


@pytest.mark.parametrize(
    "join", [lambda: echo.map("abc", limit=2), lambda: first(echo.start_many([(1,), (2,)]))]
)
def test_clean_up_waits_for_the_running_step_though_its_sibling_is_cancelled_at_once(flows, join):
    deploy(join)
    handle = scripted.start()
    advance(claim(scripted))
    running = claim(echo)
    handle.cancel()
    flows.drain()
    assert (handle.status(), handle.progress().children) == ("waiting", {"running": 1, "cancelled": 1})
    advance(running)
    flows.drain()
    assert handle.status() == "cancelled"


@pytest.mark.parametrize("commits", ["before the ending", "after the ending was tried"])
def test_no_signal_slips_in_between_a_last_look_and_the_ending(other_connection, flows, commits):
    def body():
        got = []
        with suppress(TimeoutError):
            while True:
                got.append(wait_for_signal("add", timeout=0))
        return got

    def send():
        other_connection.execute("BEGIN; SELECT signal_workflow('k', 'add', '2')")
        if commits == "before the ending":
            other_connection.execute("COMMIT")

    deploy(body)
    handle = scripted.using(key="k").start()
    handle.signal("add", 1)
    handle.signal("of no interest")
    advance(claim(scripted), send)
    other_connection.commit()
    flows.drain()
    assert handle.result() == [1, 2]


def test_the_signal_with_the_lower_id_may_commit_last(flows, other_connection):
    deploy(lambda: [wait_for_signal("go"), wait_for_signal("go")])
    handle = scripted.start()
    flows.drain()
    with other_connection.transaction():
        other_connection.execute("SELECT signal_workflow(%s, 'go', '1')", [handle.id])
        handle.signal("go", 2)
        flows.drain()
        assert handle.status() == "waiting"
    flows.drain()
    assert handle.result() == [2, 1]
