"""What only real workers show: the listener, other sessions' locks, and runs that are kept warm."""

import os
from contextlib import suppress

from django.db import transaction

from durableflows import (
    Cancelled,
    Retry,
    Saga,
    atomic_step,
    condition,
    current_step,
    gather,
    heartbeat,
    on_ask,
    on_query,
    on_signal,
    sleep,
    step,
    wait_for_signal,
    workflow,
)
from durableflows.models import Work, WorkflowRun
from durableflows.store.sessions import DjangoSession
from tests.app.models import Account, Row
from tests.engine.kit import Declined, decline, echo, receiver, sql, write, written
from tests.support.probes import gate, open_gate, reached, trace, traces, until


@atomic_step
def credit(account):
    gate("holding the row")
    account.balance += 1
    account.save()


@workflow
def crediting(account: Account):
    credit(account)
    write("went on")
    return account.pk


@step
def held(name):
    gate(name)


@workflow
def parent(name):
    return child(name)


@workflow
def child(name):
    held(name)
    return receiver()


@step
async def beating():
    trace("beating")
    try:
        until(lambda: heartbeat("alive"))
    except Cancelled:
        trace("saw the cancel")
        raise


@workflow
def overtaking():
    with Saga() as saga:
        saga.on_failure(write, "undo")
        slow.using(queue="other")()
        write("next")


@workflow
def listening():
    beating.using(queue="other")()


@step
def slow():
    gate("slow")
    Row.objects.create(run="slow")


@step(retry=Retry(initial=0.01))
def second_time(number):
    if current_step().attempt < 2:
        raise ConnectionError
    return number


@workflow
def long_lived(name, rounds):
    trace(f"passes of {name}", os.getpid())
    added, total = [], 0
    on_signal("add", added.append)
    on_ask("count", lambda: len(added))
    on_query("total", lambda: total)
    for number in range(rounds):
        total += wait_for_signal("next") + second_time(number)
        helper = receiver.start()
        helper.signal("go", number)
        total += sum(gather([helper, echo.start(number)])) + sum(echo.map([number] * 3, limit=2))
        with suppress(Declined), Saga() as saga:
            saga.on_failure(write, f"{name} {number}")
            decline.using(queue="other")()
        sleep(0.005)
    condition(lambda: len(added) == rounds)
    return total, added


def sessions_waiting_for_a_lock():
    return sql(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    )


def test_a_worker_sees_a_run_only_with_the_rows_that_were_committed_with_it(workers, other_connection):
    workers.start("--threads", 1)
    open_gate("holding the row")

    def let_the_worker_pass():
        """It takes the oldest run first, so it would have met one that it could see."""
        run = other_connection.execute(f"SELECT enqueue_workflow('{echo.name}', '[0]')").fetchone()[0]
        until(lambda: WorkflowRun.objects.get(pk=run).status == "succeeded")

    def start_both_ways(name):
        account = Account.objects.create(name=name)
        crediting.start(account)
        sql("SELECT enqueue_workflow(%s, %s::jsonb)", crediting.name, f"[{account.pk}]")

    with transaction.atomic():
        start_both_ways("kept")
        with transaction.atomic():
            start_both_ways("undone")
            transaction.set_rollback(True)
        let_the_worker_pass()
        assert written() == []
    until(lambda: not Work.objects.exists())
    assert list(Account.objects.values_list("name", "balance")) == [("kept", 2)]
    runs = WorkflowRun.objects.filter(workflow=crediting.name)
    assert list(runs.values_list("status", flat=True)) == ["succeeded"] * 2


def test_a_view_that_signals_in_a_long_transaction_stalls_no_worker_and_deadlocks_with_no_step(
    workers, other_connection
):
    worker = workers.start("--threads", 2)
    account = Account.objects.create(name="a")
    handle = crediting.using(key="k").start(account)
    reached("holding the row")
    with transaction.atomic():
        handle.signal("note")
        open_gate("holding the row")
        Account.objects.select_for_update().get()  # waits for the step's commit, which must not wait for this
        until(lambda: written() == ["went on"])
        for number in range(5):
            run = other_connection.execute(
                f"SELECT enqueue_workflow('{echo.name}', '[{number}]')"
            ).fetchone()[0]
            until(lambda run=run: WorkflowRun.objects.get(pk=run).status == "succeeded")
        assert sessions_waiting_for_a_lock() == 0
    assert handle.result(30) == account.pk
    assert (Account.objects.get().balance, handle.history()[0].attempt_errors) == (1, [])

    # The other order: the view has the row first, and signals while the step waits for it.
    with transaction.atomic():
        Account.objects.select_for_update().get()
        other_connection.execute(
            f"SELECT enqueue_workflow('{crediting.name}', '[{account.pk}]', key => 'second')"
        )
        until(
            lambda: sql("SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))")
        )
        assert sql("SELECT signal_workflow('second', 'note')")
    until(lambda: not Work.objects.exists())
    assert (Account.objects.get().balance, "deadlock" in worker.output.lower()) == (2, False)


def test_no_run_escapes_a_cancel_while_the_listener_is_cut_off(workers):
    def cut_off_listener():
        until(
            lambda: sql(
                "SELECT count(pg_terminate_backend(pid, 5000)) FROM pg_stat_activity "
                "WHERE datname = current_database() AND query IN ('LISTEN durableflows', 'SELECT 1')"
            )
        )

    def cancel(handle):
        """Only the inbox row, so that it is the worker that has to apply it."""
        request = {"to": str(handle.id), "kind": "cancel", "name": "Stop."}
        DjangoSession("default").call("send", request)

    workers.start()
    before, after = parent.start("before"), parent.start("after")
    open_gate("after")
    reached("before")
    until(lambda: WorkflowRun.objects.filter(workflow=receiver.name, status="waiting").exists())
    cut_off_listener()
    cancel(after)
    until(lambda: after.status() == "cancelled")
    cancel(before)
    cut_off_listener()
    open_gate("before")
    until(lambda: not Work.objects.exists())
    assert set(WorkflowRun.objects.values_list("status", flat=True)) == {"cancelled"}


def test_a_cancel_reaches_a_step_on_another_queue_and_no_undo_overtakes_it(workers):
    workers.start()
    undoing, beat = overtaking.start(), listening.start()
    reached("slow")
    reached("beating")
    undoing.cancel()
    beat.cancel()
    reached("saw the cancel")
    until(lambda: beat.status() == "cancelled" and undoing.status() == "waiting")
    open_gate("slow")
    until(lambda: undoing.status() == "cancelled")
    assert written() == ["slow", "undo"]


def test_warm_runs_are_right_across_two_processes(workers):
    rounds, names = 8, "abc"
    worker = workers.start("--processes", 2)
    handles = [long_lived.start(name, rounds) for name in names]
    for number in range(rounds):
        for handle in handles:
            assert handle.ask("count", timeout=60) == number
            handle.signal("next", 1)
            handle.signal("add", number)
    expected = rounds + 6 * sum(range(rounds))
    assert [handle.result(60) for handle in handles] == [(expected, list(range(rounds)))] * 3
    assert sorted(written()) == [f"{name} {number}" for name in names for number in range(rounds)]
    waits = sum(entry.kind in ("timer", "join", "child") for entry in handles[0].history())
    assert len(traces("passes of a")) < waits  # so most wake-ups found the stack still there
    assert handles[0].query("total") == expected
    assert worker.stop() == 0
