"""Retry and fork."""

from contextlib import suppress

import pytest

from durableflows import (
    KeyConflict,
    Refused,
    Saga,
    continue_as_new,
    first,
    gather,
    get_handle,
    now,
    on_signal,
    sleep,
    step,
    uuid4,
    wait_for_signal,
    workflow,
)
from tests.app.models import Account
from tests.engine.kit import (
    Declined,
    deploy,
    echo,
    mend,
    receiver,
    started,
    until_mended,
    write,
    written,
)


@workflow
def fragile(text):
    write(f"before {text}")
    return until_mended(text)


@workflow
def grandparent(text):
    return fragile(text)


@step
def down_until_mended():
    Account.objects.get(name="mended")


def retried(flows, handle):
    assert handle.status() == "failed"
    mend()
    handle.retry()
    flows.advance(30)
    return handle.result()


def rethrowing():
    try:
        return until_mended("x")
    except Declined as error:
        raise Declined(f"at {now()}") from error


FAILURES = {
    "a step": (lambda: until_mended("x"), ["x"]),
    "a step on another queue": (lambda: until_mended.using(queue="q")("x"), ["x"]),
    "an error raised from a step's": (rethrowing, ["x"]),
    "a child": (lambda: fragile("x"), ["before x", "x"]),
    "a grandchild": (lambda: grandparent("x"), ["before x", "x"]),
    "a keyed child": (lambda: fragile.using(key="k")("x"), ["before x", "x"]),
    "a child's result": (lambda: fragile.start("x").result(), ["before x", "x"]),
    "gather": (
        lambda: gather([until_mended.start("x"), write.start("y"), until_mended.start("z")]),
        list("xyz"),
    ),
    "map": (lambda: until_mended.map("xyz", limit=2), list("xyz")),
    "the winner of first": (lambda: first([until_mended.start("x")]).result(), ["x"]),
    "a step beside a parallel one": (
        lambda: (later := write.using(run_after=10).start("y"), until_mended("x"), later.result())[1:],
        ["x", "y"],
    ),
}


@pytest.mark.parametrize("case", FAILURES)
def test_retry_repeats_only_what_failed(flows, case):
    failing, rows = FAILURES[case]
    handle = started(flows, lambda: (write("start"), failing(), write("end"))[2])
    handle.retry()
    flows.drain()
    assert retried(flows, handle) == "end"
    assert sorted(written()) == sorted(["start", *rows, "end"])


def test_retry_of_a_background_task_and_of_a_timed_out_wait(flows):
    task = until_mended.start("x")
    handle = started(flows, lambda: wait_for_signal("go", 60))
    flows.advance(61)
    assert retried(flows, task) == "x"
    handle.retry()
    flows.advance(50)
    handle.signal("go", 1)
    flows.drain()
    assert handle.result() == 1


def test_a_parents_retry_waits_for_a_child_that_was_retried_by_hand(flows):
    handle = started(flows, lambda: fragile("x"))
    get_handle(handle.history()[0].child_id).retry()
    assert (retried(flows, handle), written()) == ("x", ["before x", "x"])


def test_signals_handled_during_the_failed_step_are_handled_again(flows):
    def body():
        got = []
        on_signal("s", got.append)
        down_until_mended()
        sleep(1)
        return got

    handle = started(flows, body)
    handle.signal("s", 1)
    flows.advance(10)
    assert retried(flows, handle) == [1]


def test_retry_is_refused_after_an_undo_and_fork_is_the_way(flows):
    def body():
        with Saga() as saga:
            saga.on_failure(write, "undo")
            return write("do"), until_mended("x")

    handle = started(flows, body)
    mend()
    with pytest.raises(Refused, match="Fork it"):
        handle.retry()
    fork = handle.fork(write)
    flows.drain()
    assert (handle.status(), fork.result(), written()) == ("failed", ("do", "x"), ["do", "undo", "do", "x"])


def test_retry_is_refused_where_the_run_has_acted_on_the_childs_failure(flows):
    def body():
        child = until_mended.start("x")
        with suppress(Declined):
            child.result()
        write("took it as failed")
        return child.result()

    handle = started(flows, body)
    with pytest.raises(Refused, match="Fork"):
        handle.retry()
    assert handle.status() == "failed"


def test_retry_is_refused_for_a_run_that_did_not_fail_or_whose_child_is_gone(flows):
    with pytest.raises(Refused, match="nothing to retry"):
        receiver.start().retry()
    handle = started(flows, lambda: (receiver.start(), until_mended("x")))
    with pytest.raises(Refused, match="is cancelled"):
        handle.retry()
    assert (handle.status(), len(handle.history())) == ("failed", 2)
    handle = started(flows, lambda: fragile("x"))
    get_handle(handle.history()[0].child_id).delete()
    with pytest.raises(Refused, match="has been deleted"):
        handle.retry()


@pytest.mark.parametrize("again", [lambda handle: handle.retry() or handle, lambda handle: handle.fork(0)])
def test_a_retry_or_a_fork_gets_the_timeout_anew(flows, again):
    handle = started(flows, lambda: (until_mended("x"), sleep(999)), timeout=60)
    flows.advance(100)
    mend()
    handle = again(handle)
    flows.advance(50)
    assert handle.status() == "waiting"
    flows.advance(20)
    assert handle.status() == "cancelled"


@pytest.mark.parametrize("point", [4, "write", write.name, write])
def test_a_fork_keeps_what_came_before_and_runs_the_rest_under_new_code(flows, point):
    def body(text):
        return uuid4(), wait_for_signal("go"), echo.map([1]), write(text)

    handle = started(flows, lambda: body("old"))
    handle.signal("go", "kept")
    flows.drain()
    deploy(lambda: body("new"))
    fork = handle.fork(point, key="fork")
    flows.drain()
    assert get_handle("fork").result() == (*handle.result()[:3], "new")
    handle.delete()
    assert (fork.status(), len(fork.history()), written()) == ("succeeded", 5, ["old", "new"])


def test_a_fork_of_an_open_continued_run_shares_its_open_child(flows):
    handle = started(flows, lambda n: continue_as_new(0) if n else receiver.start().result(), 1)
    fork = handle.fork("result")
    get_handle(handle.history()[0].child_id).signal("go", 7)
    flows.drain()
    assert (handle.result(), fork.result()) == (7, 7)


def test_a_refused_fork_says_why(flows):
    handle = started(flows, lambda: write("a"), key="k")
    with pytest.raises(Refused, match="no step 9"):
        handle.fork(9)
    with pytest.raises(Refused, match="Did you mean"):
        handle.fork(write.name + "s")
    with pytest.raises(KeyConflict):
        handle.fork(0, key="k")
