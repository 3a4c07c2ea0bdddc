"""The whole path, through a real worker."""

import pytest

from durableflows import (
    NonRetryableError,
    Retry,
    RunFailed,
    Saga,
    atomic_step,
    current_step,
    gather,
    sleep,
    step,
    wait_for_signal,
    workflow,
)
from tests.app.models import Row
from tests.support.probes import until


class Declined(NonRetryableError): ...


@atomic_step
def write(run, number):
    return Row.objects.create(run=run, step=number).step


@step(retry=Retry(initial=0.01))
def flaky():
    if current_step().attempt < 3:
        raise ConnectionError("not yet")
    return "third time"


@step
def decline():
    raise Declined("no funds")


@step(queue="elsewhere")
def double(number):
    return number * 2


@workflow
def order(run):
    first = write(run, 1)
    tried = flaky()
    sleep(0.01)
    approval = wait_for_signal("approve")
    return (
        first,
        tried,
        approval,
        double(4),
        gather([double.start(n) for n in range(3)]),
        double.map(range(5), 2),
    )


@workflow
def undone(run):
    with Saga() as saga:
        write(run, 1)
        saga.on_failure(write, run, -1)
        decline()


@workflow
def polling_loop(times):
    for _ in range(times):
        sleep(0.005)
    return times


def test_a_run_goes_through_steps_retries_timers_signals_and_other_queues(workers):
    workers.start()
    handle = order.start("a")
    until(lambda: "approve" in handle.reason())
    handle.signal("approve", {"by": "sam"})
    assert handle.result(20) == (1, "third time", {"by": "sam"}, 8, [0, 2, 4], [0, 2, 4, 6, 8])


def test_a_burst_worker_undoes_a_failed_saga_and_exits(workers):
    handle = undone.start("a")
    workers.burst()
    with pytest.raises(RunFailed) as failure:
        handle.result(0)
    assert isinstance(failure.value.__cause__, Declined)
    assert list(Row.objects.order_by("pk").values_list("step", flat=True)) == [1, -1]


def test_a_long_polling_loop_is_right_across_two_processes(workers):
    worker = workers.start("--processes", 2)
    handle = polling_loop.start(100)
    assert handle.result(30) == 100
    assert len(handle.history()) == 100
    assert worker.stop() == 0


def test_the_same_workflow_runs_in_the_test_kit(flows):
    handle = order.start("a")
    handle.signal("approve", 1)
    flows.advance(10)
    assert handle.result() == (1, "third time", 1, 8, [0, 2, 4], [0, 2, 4, 6, 8])
