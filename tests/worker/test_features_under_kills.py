"""Each feature, with its worker killed in the middle of it."""

import os
import signal

from durableflows import (
    Cancelled,
    NonRetryableError,
    Retry,
    RunStatus,
    Saga,
    atomic_step,
    condition,
    continue_as_new,
    current_step,
    first,
    gather,
    now,
    on_ask,
    on_query,
    on_signal,
    patched,
    random,
    sleep,
    step,
    uuid4,
    wait_for_signal,
    workflow,
)
from tests.app.models import Row
from tests.support.probes import gate, reached, trace, traces, until


@atomic_step
def write(run, number):
    Row.objects.create(run=run, step=number)
    return number


def hang_once(name):
    if not traces(name):
        gate(name)


@atomic_step
def killed_writing(run, number):
    Row.objects.create(run=run, step=number)
    hang_once(run)
    return number


@atomic_step
def killed_at_two(number):
    Row.objects.create(run="map", step=number)
    if number == 2:
        hang_once("map")
    return number


@step
def fail():
    raise NonRetryableError("no")


@step(retry=Retry(initial=0.01))
def killed_retrying():
    trace("keys", current_step().idempotency_key)
    if current_step().attempt == 1:
        raise ConnectionError
    hang_once("retry")
    return current_step().attempt


@step
async def killed_awaiting():
    hang_once("async")
    return "awaited"


@step
def see(values):
    trace("values", values)
    hang_once("recorded values")


@workflow
def child(run):
    write(run, 1)
    return killed_writing(run, 2)


@workflow
def feature(name, turn=0):
    if name == "compensation":
        with Saga() as saga:
            saga.on_failure(write, name, 3)
            saga.on_failure(killed_writing, name, 2)
            saga.on_failure(write, name, 1)
            fail()
    if name == "signal":
        return [killed_writing(name, wait_for_signal("go")), write(name, wait_for_signal("go"))]
    if name == "handlers":
        seen = []
        on_signal("go", seen.append)
        on_ask("add", lambda number: seen.append(number) or len(seen))
        on_query("seen", lambda: seen)
        condition(lambda: len(seen) == 3)
        killed_writing(name, 1)
        return seen
    if name == "cancel":
        try:
            sleep(600)
        except Cancelled:
            killed_writing(name, 1)
            write(name, 2)
            raise
    if name == "continuation":
        (killed_writing if turn == 1 else write)(name, turn)
        return turn if turn == 2 else continue_as_new(name, turn + 1)
    if name == "patch":
        return killed_writing(name, 1) if patched("new") else None
    if name == "timer":
        sleep(0.01)
        return killed_writing(name, 1)
    return {
        "child": lambda: child(name),
        "gather": lambda: gather([write.start(name, 1), killed_writing.start(name, 2)]),
        "first": lambda: first([killed_writing.start(name, 1)]).result(),
        "map": lambda: killed_at_two.map(range(4), limit=1),
        "queue": lambda: killed_writing.using(queue="other")(name, 1),
        "timeout": lambda: killed_writing.using(timeout=600)(name, 1),
        "retry": killed_retrying,
        "async": killed_awaiting,
        "recorded values": lambda: see([now(), uuid4(), random()]),
    }[name]()


# The feature, its result or ending, and the rows that it must have written.
EXPECTED = {
    "compensation": (RunStatus.FAILED, [1, 2, 3]),
    "signal": ([1, 2], [1, 2]),
    "handlers": ([1, 2, 3], [1]),
    "cancel": (RunStatus.CANCELLED, [1, 2]),
    "continuation": (2, [0, 1, 2]),
    "patch": (1, [1]),
    "timer": (1, [1]),
    "child": (2, [1, 2]),
    "gather": ([1, 2], [1, 2]),
    "first": (1, [1]),
    "map": ([0, 1, 2, 3], [0, 1, 2, 3]),
    "queue": (1, [1]),
    "timeout": (1, [1]),
    "retry": (2, []),
    "async": ("awaited", []),
    "recorded values": (None, []),
}


def test_each_feature_ends_as_it_would_have_without_the_kill(workers):
    workers.start("--threads", 32)
    handles = {name: feature.start(name) for name in EXPECTED}
    for name in ("signal", "handlers"):
        handles[name].signal("go", 1)
        handles[name].signal("go", 2)
    assert handles["handlers"].ask("add", 3) == 3
    until(lambda: handles["cancel"].status() == RunStatus.WAITING)
    handles["cancel"].cancel()

    (pid,) = {reached(name) for name in EXPECTED}
    os.kill(int(pid), signal.SIGKILL)

    def outcome(name):
        status = until(lambda: (status := handles[name].status()).ended and status, name)
        rows = sorted(Row.objects.filter(run=name).values_list("step", flat=True))
        return handles[name].result() if status == RunStatus.SUCCEEDED else status, rows

    assert {name: outcome(name) for name in EXPECTED} == EXPECTED
    assert handles["handlers"].query("seen") == [1, 2, 3]
    assert len(traces("keys")) == 3 and len(set(traces("keys"))) == 1
    assert len(traces("values")) == 2 and len(set(traces("values"))) == 1
