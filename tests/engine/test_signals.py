"""Signals, handlers, conditions, asks and queries."""

from dataclasses import dataclass
from decimal import Decimal

import pytest

from durableflows import (
    InvalidArguments,
    ReplayError,
    RunEnded,
    RunNotFound,
    UnknownQuery,
    WaitTimeout,
    WorkflowSignal,
    condition,
    on_ask,
    on_query,
    on_signal,
    send_signal,
    sleep,
    wait_for_signal,
    workflow,
)
from tests.app.models import Account, Row
from tests.engine.kit import blocked_by, deploy, receiver, started, write, written


@dataclass
class Approval:
    by: str
    limit: Decimal


APPROVE = WorkflowSignal("approve", Approval)


@workflow
def basket():
    items, closed = [], []

    def validate(item):
        if not item:
            raise ValueError("an item needs a name")

    def add(item):
        items.append(item)
        return 1 / (3 - len(items))

    on_signal("put", items.append)
    on_signal("close", lambda: closed.append(True))
    on_ask("add", add, validate)
    on_query("items", lambda start=0: items[start:])
    try:
        return condition(lambda: closed, timeout=3600), write(",".join(items))
    finally:
        items.append("finally")


def test_signals_are_kept_until_read_in_order_and_by_name(flows):
    handle = started(
        flows, lambda: (sleep(5), wait_for_signal("b"), [wait_for_signal("a") for _ in range(40)])
    )
    for number in range(40):
        handle.signal("a", number)
    handle.signal("b", (1, 2))
    flows.advance(5)
    assert handle.result() == (None, (1, 2), list(range(40)))


@pytest.mark.parametrize("worker_saw_the_timeout", [True, False])
def test_a_signal_after_the_deadline_goes_to_the_next_wait(flows, worker_saw_the_timeout):
    def body():
        try:
            first = wait_for_signal("go", 60)
        except WaitTimeout:
            first = "timed out"
        sleep(1)
        return first, wait_for_signal("go")

    handle = started(flows, body)
    if not worker_saw_the_timeout:
        handle.pause()
    flows.advance(61.5)
    handle.signal("go", "late")
    handle.resume()
    flows.advance(5)
    assert handle.result() == ("timed out", "late")


def test_a_signal_before_the_deadline_counts_however_late_the_worker_is(flows):
    handle = started(flows, lambda: wait_for_signal("go", 60))
    handle.pause()
    handle.signal("go", "in time")
    flows.advance(600)
    handle.resume()
    flows.drain()
    assert handle.result() == "in time"


def test_dedupe_and_signals_to_ended_or_missing_runs(flows):
    handle = receiver.start()
    assert (handle.signal("go", 1, dedupe="a"), handle.signal("go", 2, dedupe="a")) == (True, False)
    flows.drain()
    assert handle.signal("go", 3, dedupe="a") is False
    with pytest.raises(RunEnded):
        handle.signal("go")
    with pytest.raises(RunNotFound, match="hold="):
        send_signal("nobody", "go")
    assert handle.result() == 1


@pytest.mark.parametrize(("delay", "status"), [(None, "succeeded"), (30, "succeeded"), (90, "waiting")])
def test_a_held_signal_waits_for_its_run_until_it_expires(flows, delay, status):
    assert send_signal("later", "go", 1, hold=60, dedupe="a") is True
    assert send_signal("later", "go", 2, hold=60, dedupe="a") is False
    if delay:
        flows.advance(delay)
    handle = receiver.using(key="later").start()
    flows.drain()
    assert handle.status() == status


def test_a_held_signal_comes_before_a_later_one(flows):
    send_signal("later", "go", "held", hold=60)
    handle = receiver.using(key="later").start()
    handle.signal("go", "direct")
    flows.drain()
    assert handle.result() == "held"


def test_a_typed_signal_is_checked_when_sent_and_when_read(flows):
    handle = started(flows, lambda: wait_for_signal(APPROVE))
    with pytest.raises(InvalidArguments, match="limit"):
        handle.signal(APPROVE, {"by": "sam", "limit": "lots"})
    handle.signal("approve", "unfit")
    handle.signal("approve", {"by": "sam", "limit": "1.50"})
    flows.drain()
    assert handle.result() == Approval("sam", Decimal("1.50"))


def test_handlers_run_in_order_until_the_condition_holds(flows):
    handle = basket.start()
    flows.drain()
    assert "'close'" in handle.reason()
    for name, payload in [("put", "a"), ("put", "b"), ("close", None), ("put", "too late")]:
        handle.signal(name, payload)
    flows.drain()
    assert handle.result() == (True, "a,b")


def test_a_condition_is_false_at_its_timeout(flows):
    assert flows.run(basket) == (False, "")


def test_a_query_sees_the_state_at_the_wait_and_after_the_end(flows):
    handle = basket.start()
    assert handle.query("items") == []
    handle.signal("put", "a")
    handle.signal("put", "b")
    flows.drain()
    assert (handle.query("items"), handle.query("items", 1), written()) == (["a", "b"], ["b"], [])
    with pytest.raises(UnknownQuery, match="Did you mean 'items'"):
        handle.query("item")
    with pytest.raises(TypeError):
        handle.query("items", 1, 2)
    flows.advance(3600)
    assert handle.query("items") == ["a", "b", "finally"]


@pytest.mark.parametrize("handler", [lambda: write("x"), lambda: Row.objects.count()])
def test_a_query_can_only_read_local_state(flows, handler):
    handle = started(flows, lambda: (on_query("q", handler), sleep(1)))
    with pytest.raises(ReplayError, match="cannot answer"):
        handle.query("q")
    assert (handle.status(), written()) == ("waiting", [])


def test_an_ask_is_validated_and_answered(flows):
    handle = basket.start()
    assert handle.ask("add", "a") == 0.5
    with pytest.raises(ValueError, match="needs a name"):
        handle.ask("add", "")
    assert handle.ask("add", "b") == 1
    with pytest.raises(ZeroDivisionError):
        handle.ask("add", "c")
    with pytest.raises(WaitTimeout, match="on_ask"):
        handle.ask("unknown")
    with pytest.raises(ValueError, match="timeout"):
        handle.ask("add", "never sent", timeout="soon")
    handle.signal("close")
    flows.drain()
    assert handle.result() == (True, "a,b,c")
    with pytest.raises(RunEnded):
        handle.ask("add", "d")


@pytest.mark.parametrize(
    ("handler", "reason"),
    [(lambda: write("x"), "only use local state"), (lambda: 1 / 0, "ZeroDivisionError")],
)
def test_a_bad_handler_blocks_the_run_and_loses_no_signal(flows, handler, reason):
    def mended():
        got = []
        on_signal("s", got.append)
        return condition(lambda: got) and got

    handle = started(flows, lambda: (on_signal("s", handler), condition(lambda: False)))
    handle.signal("s", "kept")
    flows.drain()
    assert reason in blocked_by(handle)
    deploy(mended)
    handle.retry()
    flows.drain()
    assert handle.result() == ["kept"]


def test_removing_a_handler_that_has_run_blocks_the_run(flows):
    handle = started(flows, lambda: (on_signal("s", lambda: None), sleep(5)))
    handle.signal("s")
    flows.drain()
    deploy(lambda: sleep(5))
    flows.advance(5)
    assert "no on_signal() handler" in blocked_by(handle)


def test_a_workflow_signals_another_once_and_may_pass_a_row(flows):
    account = Account.objects.create(name="a")
    other = receiver.using(key="other").start()
    handle = started(flows, lambda row: (send_signal("other", "go", row), sleep(1)), account)
    flows.advance(1)
    assert (handle.result(), other.result()) == ((True, None), account)
