import uuid
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction

from durableflows import (
    InvalidArguments,
    InvalidValue,
    KeyConflict,
    RunNotFound,
    UnsupportedValue,
    UsageError,
    ValueTooLarge,
    WaitTimeout,
    aget_handle,
    apurge,
    asend_signal,
    get_handle,
    on_ask,
    on_query,
    wait_for_signal,
    workflow,
)
from durableflows.models import WorkflowRun
from tests.engine.kit import echo, receiver, sql, write, written


@workflow
def note(text, times=1):
    return write(text)


@workflow
def chatty():
    on_query("q", lambda: "queried")
    on_ask("a", lambda n: n + 1)
    return wait_for_signal("go")


def test_a_start_signal_or_cancel_that_is_rolled_back_never_happened(flows):
    kept = receiver.start()
    with transaction.atomic():
        lost = note.using(key="lost").start("python")
        sql("SELECT enqueue_workflow(%s, '[\"sql\"]')", note.name)
        kept.signal("go")
        kept.cancel()
        transaction.set_rollback(True)
    flows.drain()
    assert (WorkflowRun.objects.count(), kept.status(), written()) == (1, "waiting", [])
    with pytest.raises(RunNotFound, match="rolled back"):
        lost.status()


def test_a_key_names_one_run_however_the_arguments_are_passed(flows):
    keyed = note.using(key=7)
    handle = keyed.start("a")
    flows.drain()
    again = [
        keyed.start("a"),
        keyed.start(text="a"),
        keyed.start("a", times=1),
        get_handle(7),
        get_handle(handle.id),
    ]
    assert (handle.created, [each.created for each in again], set(again)) == (True, [False] * 5, {handle})
    assert again[-1].key == "7"
    with pytest.raises(KeyConflict, match="other arguments"):
        keyed.start("b")
    with pytest.raises(KeyConflict, match="another workflow"):
        receiver.using(key=7, if_exists="reuse").start()
    assert keyed.using(if_exists="reuse").start("b") == handle
    assert written() == ["a"]


def test_a_key_compares_large_arguments_too(db):
    keyed = note.using(key="k")
    assert keyed.start("x" * 50_000) == keyed.start("x" * 50_000)
    with pytest.raises(KeyConflict):
        keyed.start("y" * 50_000)


def test_reuse_open_starts_anew_only_after_the_end(flows):
    keyed = receiver.using(key="k", if_exists="reuse_open")
    old = keyed.start()
    keyed.start("other").signal("go", 1)
    flows.drain()
    new = keyed.start()
    assert (old.result(), new.created, get_handle("k")) == (1, True, new)


def test_priority_then_age_decide_the_order(flows):
    for text, priority in [("low", -1), ("first", None), ("second", 0), ("high", 5)]:
        note.using(priority=priority).start(text)
    note.using(priority=100, run_after=timedelta(minutes=1)).start("later")
    flows.advance(61)
    assert written() == ["high", "first", "second", "low", "later"]


@pytest.mark.parametrize(
    ("refused", "error", "text"),
    [
        (lambda: note.start(), InvalidArguments, "text"),
        (lambda: note.start({"a": [object()]}), UnsupportedValue, r"\['a'\]\[0\]"),
        (lambda: note.start("x" * 3_000_000), ValueTooLarge, "MAX_VALUE_BYTES"),
        (lambda: note.using(key="a\0").start("a"), InvalidValue, "key"),
        (lambda: note.using(database="nowhere"), InvalidValue, "DATABASES"),
        (lambda: note.using(if_exists="reuse").start("a"), InvalidValue, "need a key"),
        (lambda: note.using(if_exists="reuse").start_many([("a",)]), InvalidValue, "need a key"),
        (lambda: note.using(key="k").start_many([("a",)]), InvalidValue, "one run"),
        (lambda: note.start_many([("a",), "b"]), InvalidArguments, r"\(value,\)"),
        (lambda: note.start_many([("a",), ()]), InvalidArguments, "Item 1"),
        (lambda: get_handle("a\0"), RunNotFound, "No run"),
    ],
)
def test_a_refusal_starts_nothing_and_leaves_the_transaction_usable(db, refused, error, text):
    with pytest.raises(error, match=text):
        refused()
    assert WorkflowRun.objects.count() == 0


def test_ids_are_version_7_in_order_and_share_no_random_part(db):
    ids = [receiver.start().id, *(handle.id for handle in receiver.start_many([()] * 200))]
    ids.append(sql("SELECT enqueue_workflow(%s)", receiver.name))
    assert {(each.version, each.variant) for each in ids} == {(7, uuid.RFC_4122)}
    assert ids[:-1] == sorted(ids[:-1])
    assert len({each.bytes[8:] for each in ids}) == len(ids)


def test_start_many_gives_handles_in_order(flows):
    handles = echo.using(tags={"batch": 1}).start_many((n,) for n in range(5))
    flows.drain()
    assert ([handle.result() for handle in handles], echo.start_many([])) == ([0, 1, 2, 3, 4], [])


def test_a_thousand_starts_use_no_savepoint_and_hold_up_no_other_start(other_connection):
    other_connection.execute("SET lock_timeout = '5s'")
    with transaction.atomic():
        for number in range(1000):
            receiver.using(key=number).start()
        assert sql("SELECT count(DISTINCT xmin::text) FROM durableflows_workflowrun") == 1
        other_connection.execute("SELECT enqueue_workflow(%s, key => 'other')", [receiver.name])
        assert other_connection.execute("SELECT count(*) FROM durableflows_work").fetchone() == (1,)
    assert WorkflowRun.objects.count() == 1001


def test_waiting_inside_the_starting_transaction_is_refused_at_once(transactional_db):
    committed = receiver.start()
    with transaction.atomic():
        with transaction.atomic():
            handle = receiver.start()
        with pytest.raises(UsageError, match="not committed yet"):
            handle.result()
        with pytest.raises(UsageError, match="outside transaction.atomic"):
            committed.ask("a")
        with pytest.raises(WaitTimeout, match="No worker is running"):
            committed.result(0.01)


def test_the_async_forms(flows):
    async def view():
        handle = await chatty.using(key="k", tags={"t": 1}).astart()
        (other,) = await chatty.astart_many([()])
        assert await aget_handle("k") == handle
        assert (await handle.aask("a", 1), await handle.aquery("q")) == (2, "queried")
        assert (await handle.astatus(), (await handle.aprogress()).steps_done) == ("waiting", 0)
        assert "go" in await handle.areason()
        await handle.apause()
        await handle.aresume()
        await asend_signal("k", "go", "done")
        await handle.asignal("unread")
        fork = await handle.afork(0)
        assert (await other.acancel(), await fork.aterminate()) == (True, True)
        return handle, other

    async def later(handle, other):
        await other.adelete()
        return await handle.aresult(), len(await handle.ahistory()), await apurge(tags={"t": 1})

    handles = async_to_sync(view)()
    flows.drain()
    assert async_to_sync(later)(*handles) == ("done", 2, 2)
