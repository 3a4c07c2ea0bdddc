"""Workers that are killed, frozen or stopped, for real."""

import os
import signal

import pytest

from durableflows import (
    RunFailed,
    RunStatus,
    StepInterrupted,
    atomic_step,
    current_step,
    heartbeat,
    step,
    workflow,
)
from durableflows.models import Work, Worker
from tests.app.models import Account, Row
from tests.support.probes import gate, is_open, open_gate, reached, trace, traces, until


@atomic_step
def write(run, number):
    Row.objects.create(run=run, step=number)


@atomic_step
def deposit(account):
    account.balance += 1
    account.save()
    if not traces("deposit"):
        gate("deposit")


@step
def note(name):
    trace(name, os.getpid())


@step
def held(name):
    gate(name)


@step
def hold_the_gil(seconds):
    import ctypes

    trace("gil")
    ctypes.PyDLL(None).sleep(seconds)  # PyDLL calls keep the GIL


@step
def poison():
    if not is_open("mended"):
        trace("poison")
        os.kill(os.getpid(), signal.SIGKILL)


@step(at_most_once=True)
def pay_once():
    gate("pay")


@step
def resumable():
    done = current_step().last_heartbeat or 0
    trace("resumed at", done)
    if not done:
        heartbeat(7)
        gate("resumable")


@workflow
def three_writes(run):
    for number in range(3):
        write(run, number)


@workflow
def deposit_then_note(account):
    deposit(account)
    note("after")


@workflow
def held_between_notes(name):
    note(f"before {name}")
    held(name)
    note(f"after {name}")


def test_sigkills_neither_lose_nor_double_an_atomic_write(workers):
    runs, kills = (2500, 20) if os.environ.get("SOAK") else (400, 4)
    three_writes.start_many((str(run),) for run in range(runs))
    for kill in range(1, kills + 1):
        worker = workers.start("--processes", 2, "--threads", 4, "--verbosity", 0)
        share = runs * 3 * kill // (kills + 3)
        written = max(share, Row.objects.count() + 1)
        while Row.objects.count() < written:
            assert worker.process.poll() is None
        worker.kill()
        assert Work.objects.exists(), "The kill came too late to prove anything."
    workers.burst("--verbosity", 0)
    assert Row.objects.count() == Row.objects.values("run", "step").distinct().count() == runs * 3


def test_a_frozen_worker_records_nothing_when_it_thaws(workers):
    account = Account.objects.create(name="a")
    frozen = workers.start(LEASE=1)
    handle = deposit_then_note.start(account)
    frozen_pid = reached("deposit")
    frozen.signal_all(signal.SIGSTOP)  # holding the account's row lock

    workers.start(LEASE=1)
    handle.result(30)
    open_gate("deposit")
    frozen.signal_all(signal.SIGCONT)
    until(lambda: "has moved on" in frozen.output or "died with" in frozen.output)

    account.refresh_from_db()
    assert account.balance == 1
    assert len(traces("after")) == 1 and frozen_pid not in traces("after")
    assert [(entry.attempts, entry.attempt_errors) for entry in handle.history()] == [(1, []), (1, [])]
    until(lambda: Worker.objects.count() == 2, "the thawed supervisor to start a new process")


def test_a_stale_token_takes_the_steps_own_writes_down_with_it(workers):
    account = Account.objects.create(name="a")
    worker = workers.start()
    handle = deposit_then_note.start(account)
    reached("deposit")
    Work.objects.filter(run=handle.id).update(token=-1, worker=None, state="paused")
    open_gate("deposit")
    worker.says("has moved on")
    account.refresh_from_db()
    assert (account.balance, traces("after"), list(handle.history())) == (0, [], [])


def test_a_healthy_step_outlasts_five_leases_even_holding_the_gil(workers):
    for _ in range(2):
        workers.start(LEASE=0.8)
    until(lambda: Worker.objects.count() == 2)
    hold_the_gil.start(4).result(30)
    assert len(traces("gil")) == 1


@pytest.mark.parametrize("victim", ["child", "supervisor", "both", "stopped child"])
def test_runs_go_on_long_before_the_lease_ends(workers, victim):
    lease = 3 if victim == "stopped child" else 600
    first = workers.start(LEASE=lease)
    handle = held_between_notes.start("x")
    child = int(reached("x"))
    if victim in ("supervisor", "both"):
        workers.start(LEASE=lease)
        until(lambda: Worker.objects.count() == 2)

    if victim == "both":
        first.kill()
    elif victim == "supervisor":
        first.process.kill()
    else:
        os.kill(child, signal.SIGKILL if victim == "child" else signal.SIGSTOP)
    assert int(reached("x", 2)) != child
    open_gate("x")
    handle.result(30)
    assert (len(traces("before x")), len(traces("after x"))) == (1, 1)


def test_a_step_that_kills_its_process_is_blocked_and_its_neighbours_finish(workers):
    neighbour = held_between_notes.start("x")
    workers.start()
    reached("x")
    killer = poison.start()
    until(lambda: killer.status() == RunStatus.BLOCKED, timeout=60)
    assert len(traces("poison")) == 5
    assert "died three times" in killer.reason()
    open_gate("x")
    neighbour.result(30)

    open_gate("mended")
    killer.resume()
    killer.result(30)


def test_sigterm_lets_the_step_end_and_hands_the_run_back(workers):
    worker = workers.start(LEASE=600)
    handle = held_between_notes.start("x")
    reached("x")
    worker.process.terminate()
    worker.says("takes no more runs")
    open_gate("x")
    assert worker.wait() == 0
    assert (handle.status(), len(handle.history()), traces("after x")) == (RunStatus.QUEUED, 2, [])
    assert not Worker.objects.exists()

    workers.burst()
    assert (handle.status(), len(traces("x"))) == (RunStatus.SUCCEEDED, 1)


@pytest.mark.parametrize("impatient", ["supervisor", "orchestrator"])
def test_a_deploy_that_cuts_a_step_short_is_not_a_crash(workers, impatient):
    worker = workers.start("--shutdown-timeout", 0.1 if impatient == "supervisor" else 600, LEASE=600)
    handle = held_between_notes.start("x")
    reached("x")
    if impatient == "supervisor":
        assert worker.stop() == 0
    else:
        worker.process.terminate()
        until(Worker.objects.filter(stopping=True).exists)
        worker.kill()
        workers.start("--queues", "another")
    until(lambda: handle.status() == RunStatus.QUEUED)
    assert Work.objects.get().crashes == 0


def test_after_a_kill_at_most_once_does_not_repeat_and_a_heartbeat_resumes(workers):
    paying, resuming = pay_once.start(), resumable.start()
    workers.start()
    reached("resumable")
    os.kill(int(reached("pay")), signal.SIGKILL)

    resuming.result(30)
    assert traces("resumed at") == ["0", "7"]
    with pytest.raises(RunFailed) as failure:
        paying.result(30)
    assert isinstance(failure.value.__cause__, StepInterrupted)
    assert len(traces("pay")) == 1
