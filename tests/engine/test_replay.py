"""What fails a run, what blocks it, and which edits open runs survive."""

import itertools
import logging
import sys
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import pytest
from django.utils import timezone

from durableflows import (
    Retry,
    Saga,
    WaitTimeout,
    continue_as_new,
    current_run,
    get_handle,
    logger,
    now,
    on_query,
    on_signal,
    patched,
    random,
    set_tags,
    sleep,
    sleep_until,
    uuid4,
    wait_for_signal,
)
from durableflows.models import WorkflowRun
from durableflows.store.sessions import DjangoSession
from tests.app.models import Row
from tests.engine.kit import (
    Declined,
    blocked_by,
    deploy,
    echo,
    failure,
    receiver,
    scripted,
    started,
    write,
    written,
)


def original():
    write("a")
    sleep(60)
    write("b")


def throw(error):
    raise error


SAFE_EDITS = {
    "code with no durable call": lambda: (logger.info("hi"), original()),
    "calls after the point reached": lambda: (original(), echo(1)),
    "a duration": lambda: (write("a"), sleep(9999), write("b")),
    "a step's options": lambda: (
        write.using(retry=Retry(9), queue="q", timeout=5)("a"),
        sleep(60),
        write("b"),
    ),
    "tags and handlers": lambda: (set_tags(a=1), on_query("q", int), on_signal("s", print), original()),
    "a patched step": lambda: (patched("new") and write("new"), original()),
}
UNSAFE_EDITS = {
    "an inserted step": lambda: (write("new"), original()),
    "an inserted now()": lambda: (now(), original()),
    "a removed step": lambda: (sleep(60), write("b")),
    "another order": lambda: (sleep(60), write("a"), write("b")),
    "another step": lambda: (echo("a"), sleep(60), write("b")),
    "other arguments": lambda: (write("A"), sleep(60), write("b")),
    "an argument by keyword": lambda: (write(text="a"), sleep(60), write("b")),
    "a step made parallel": lambda: (write.start("a"), sleep(60), write("b")),
    "an early return": lambda: write("a"),
    "an early failure": lambda: throw(Declined("x")),
}


@pytest.mark.parametrize("edit", SAFE_EDITS)
def test_a_sleeping_run_survives(flows, edit):
    handle = started(flows, original)
    deploy(SAFE_EDITS[edit])
    flows.advance(61)
    assert (handle.status(), written()) == ("succeeded", ["a", "b"])


@pytest.mark.parametrize("edit", UNSAFE_EDITS)
def test_a_sleeping_run_blocks_until_the_mend(flows, edit):
    def swallowing():
        try:
            UNSAFE_EDITS[edit]()
        except ValueError:
            write("swallowed")

    handle = started(flows, original)
    deploy(swallowing)
    flows.advance(61)
    assert "no longer fits the history" in blocked_by(handle)
    assert written() == ["a"]
    deploy(original)
    handle.resume()
    flows.drain()
    assert (handle.status(), written()) == ("succeeded", ["a", "b"])


def test_a_run_survives_a_new_parameter_and_a_step_that_is_rewritten_under_its_old_name(flows):
    handle = started(flows, original)
    renamed = write.with_options(write.options)
    renamed.function = lambda text: Row.objects.create(run=text.upper()).run
    deploy(lambda last="b": (renamed("a"), sleep(60), renamed(last)))
    flows.advance(61)
    assert (handle.result(), written()) == (("a", None, "B"), ["a", "B"])


def test_large_arguments_are_compared_by_digest_and_dicts_in_any_order(flows):
    handle = started(flows, lambda: (echo({"a": 1, "b": 2}), echo("x" * 9000), sleep(1), sleep(1)))
    deploy(lambda: (echo({"b": 2, "a": 1}), echo("x" * 9000), sleep(1), sleep(100)))
    flows.advance(1)
    assert handle.status() == "waiting"
    deploy(lambda: (echo({"b": 2, "a": 1}), echo("x" * 8999 + "y"), sleep(1), sleep(100)))
    flows.advance(100)
    assert "position 1" in blocked_by(handle)


def test_a_patch_through_its_whole_life(flows):
    def guarded(deprecated=False):
        return (write("new") if patched("v2", deprecated) else write("old")), wait_for_signal("go")

    old = started(flows, lambda: (write("old"), wait_for_signal("go")))
    new = started(flows, guarded)
    old.signal("go")
    flows.drain()
    newer = started(flows, lambda: guarded(deprecated=True))
    new.signal("go")
    flows.drain()
    deploy(lambda: (write("new"), wait_for_signal("go")))
    newer.signal("go")
    flows.drain()
    assert [handle.result()[0] for handle in (old, new, newer)] == ["old", "new", "new"]


def test_a_run_that_old_code_blocked_goes_on_under_other_code(flows):
    def new_code():
        return patched("v2"), sleep(1)

    def unblock(version):
        return DjangoSession("default").call("unblock", {"workflows": [scripted.name], "version": version})

    handle = started(flows, new_code)
    deploy(lambda: sleep(1))
    flows.advance(1)
    assert "patch v2" in blocked_by(handle)
    deploy(new_code)
    assert unblock("new") == 1
    flows.drain()
    assert handle.result() == (True, None)


@pytest.mark.parametrize(
    ("bug", "reason"),
    [
        (lambda: {}["typo"], "KeyError"),
        (lambda: Row.objects.count(), "move the query into a step"),
        (lambda: write(), "missing a required argument"),
        (lambda: echo([object()]), "[0]"),
        (lambda: echo("x" * 3_000_000), "MAX_VALUE_BYTES"),
        (lambda: sleep("soon"), "seconds or a timedelta"),
        (lambda: get_handle(current_run().id).history(), "Call it in a step"),
        (lambda: Saga().on_failure(print), "takes a step"),
    ],
)
def test_a_bug_blocks_the_run_and_undoes_nothing(flows, bug, reason):
    def body():
        with Saga() as saga:
            saga.on_failure(write, "undone")
            bug()

    assert reason in blocked_by(started(flows, body))
    assert written() == []


def test_what_fails_a_run(flows, monkeypatch):
    assert failure(started(flows, lambda: throw(Declined("x")))).code == "x"
    assert isinstance(failure(started(flows, lambda: wait_for_signal("never", 0))), WaitTimeout)
    monkeypatch.setattr(scripted, "options", replace(scripted.options, fail_on=(LookupError,)))
    assert isinstance(failure(started(flows, lambda: {}["typo"])), KeyError)


def test_finally_and_bare_except_around_a_wait_run_no_step_and_end_nothing(flows):
    def body():
        try:
            try:
                sleep(60)
            finally:
                write("finally")
        except BaseException:
            return "falsely ended"
        return "woke"

    handle = started(flows, body)
    assert (handle.status(), written()) == ("waiting", [])
    flows.advance(60)
    assert (handle.result(), written()) == ("woke", ["finally"])


def test_a_loop_that_swallows_every_suspension_is_blocked(flows):
    def body():
        while True:
            with suppress(BaseException):
                sleep(60)

    def bare():
        for _ in itertools.count():
            try:  # noqa: SIM105
                sleep(60)
            except:  # noqa: E722
                pass

    for loop in (body, bare):
        assert "Catch Exception instead" in blocked_by(started(flows, loop))
        assert sys.exc_info() == (None, None, None)


@pytest.mark.parametrize("use_tz", [True, False])
def test_time_and_chance_are_the_same_on_replay(flows, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Tokyo"

    def body():
        drawn = now(), uuid4(), random()
        assert echo(drawn) == drawn
        sleep_until(drawn[0] + timedelta(hours=2))
        sleep_until(drawn[0])
        return drawn[0], now() - drawn[0]

    began = timezone.now()
    handle = started(flows, body, run_after=began + timedelta(hours=1))
    assert "Starts at" in handle.reason()
    flows.advance(timedelta(hours=2, minutes=55))
    assert handle.status() == "waiting"
    flows.advance(timedelta(minutes=10))
    first, slept = handle.result()
    assert timezone.is_aware(first) is use_tz
    assert [round(span / timedelta(hours=1), 1) for span in (first - began, slept)] == [1, 2]
    fork = handle.fork("sleep")
    flows.drain()
    assert fork.result()[0] == first


def test_the_logger_is_silent_on_replay(flows, caplog):
    def body():
        for word in "abc":
            logger.warning(word)
            sleep(1)

    with caplog.at_level(logging.WARNING, "durableflows.workflows"):
        started(flows, body)
        flows.advance(5)
    assert caplog.messages == ["a", "b", "c"]


def test_a_full_history_blocks_and_names_the_way_out(flows, settings):
    settings.DURABLEFLOWS = {"MAX_HISTORY_ENTRIES": 3}
    assert "continue_as_new" in blocked_by(started(flows, lambda: [echo(n) for n in range(4)]))
    handle = started(flows, lambda n: ([echo(n) for _ in range(3)], n and continue_as_new(n - 1)), 2)
    assert handle.result() == ([0, 0, 0], 0)


def test_continuing_as_new_keeps_the_key_tags_unread_signals_and_dedupe(flows):
    def body(got):
        set_tags(**{f"round{len(got)}": "yes"})
        child = receiver.using(tags={"child": len(got)}).start()
        got = [*got, wait_for_signal("n")]
        on_query("child", lambda: child)
        return got if len(got) == 3 else continue_as_new(got)

    handle = started(flows, body, [], key="loop")
    assert [handle.signal("n", n, dedupe=n) for n in (1, 2)] == [True, True]
    flows.drain()
    assert get_handle("loop").signal("n", 1, dedupe=1) is False
    assert handle.progress().children == {"cancelled": 2, "waiting": 1}
    handle.signal("n", 3)
    flows.drain()
    assert (handle.result(), len(handle.history())) == ([1, 2, 3], 2)
    assert len(WorkflowRun.objects.get(pk=handle.id).tags) == 3
