"""Steps that hang. Their threads cannot be killed, so the worker has to go on around them."""

import asyncio
import os

import pytest

from durableflows import (
    Cancelled,
    Retry,
    RunFailed,
    RunStatus,
    Saga,
    StepTimeout,
    atomic_step,
    current_step,
    heartbeat,
    step,
    workflow,
)
from durableflows.models import Worker
from tests.app.models import Account
from tests.support.probes import gate, open_gate, reached, trace, traces, until

ONCE = Retry(attempts=1)


@step(timeout=0.3, retry=Retry(attempts=2, initial=0))
def hangs_first():
    if current_step().attempt == 1:
        gate("hung")
        trace("returned late")
        return "late"
    return "in time"


@atomic_step(timeout=1, retry=Retry(attempts=2, initial=0))
def hangs_holding_a_lock(account):
    account.balance += 1
    account.save()
    if current_step().attempt == 1:
        gate("hung")


@step(timeout=0.2, retry=ONCE)
def charge():
    gate("hung")
    trace("order", "charge landed")


@step
def void():
    trace("order", "voided")


@step(heartbeat_timeout=0.5, retry=Retry(attempts=2, initial=0))
def goes_quiet():
    if current_step().attempt == 2:
        return current_step().last_heartbeat
    heartbeat({"row": 41})
    gate("quiet")
    try:
        heartbeat({"row": 42})
    except Cancelled:
        trace("told to stop")


@step(timeout=0.1, retry=ONCE)
async def hangs_awaiting():
    try:
        await asyncio.sleep(600)
    finally:
        trace("coroutine stopped")


@workflow
def pay(queue):
    with Saga() as saga:
        saga.on_failure(void)
        charge.using(queue=queue)()


def nothing_is_abandoned():
    return not any(worker.abandoned_runs for worker in Worker.objects.all())


def test_a_hung_step_frees_the_only_thread_and_its_late_result_is_dropped(workers):
    workers.start("--threads", 1)
    handle = hangs_first.start()
    assert handle.result(30) == "in time"
    open_gate("hung")
    reached("returned late")
    until(nothing_is_abandoned)
    (entry,) = handle.history()
    assert (entry.result, [type(error) for error in entry.attempt_errors]) == ("in time", [StepTimeout])

    quiet, awaiting = goes_quiet.start(), hangs_awaiting.start()
    assert quiet.result(30) == {"row": 41}
    open_gate("quiet")
    reached("told to stop")
    with pytest.raises(RunFailed, match="StepTimeout"):
        awaiting.result(30)
    reached("coroutine stopped")


def test_a_hung_atomic_step_loses_its_locks_and_its_writes(workers):
    account = Account.objects.create(name="a")
    workers.start()
    hangs_holding_a_lock.start(account).result(30)
    open_gate("hung")
    until(nothing_is_abandoned)
    account.refresh_from_db()
    assert account.balance == 1


@pytest.mark.parametrize("queue", [None, "payments"])
def test_compensation_waits_for_the_attempt_that_timed_out(workers, queue):
    workers.start()
    handle = pay.start(queue)
    until(lambda: "timed-out attempt" in handle.reason())
    assert traces("order") == []
    open_gate("hung")
    until(lambda: handle.status() == RunStatus.FAILED)
    assert traces("order") == ["charge landed", "voided"]


def test_a_process_with_an_attempt_that_never_returns_is_replaced(workers):
    worker = workers.start(LEASE=0.6)
    handle = pay.start(None)
    hung_pid = int(reached("hung"))
    until(lambda: handle.status() == RunStatus.FAILED)
    assert traces("order") == ["voided"]
    assert "a new process takes over" in worker.output
    with pytest.raises(ProcessLookupError):
        os.kill(hung_pid, 0)
