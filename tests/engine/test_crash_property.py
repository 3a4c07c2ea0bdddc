"""Generated workflows give the same result and the same atomic writes, wherever they crash.

DURABLEFLOWS_TEST_SEEDS=2000 makes a soak of it.
"""

import os
from contextlib import suppress
from contextvars import Context
from random import Random

import pytest

from durableflows import (
    Cancelled,
    Retry,
    RunFailed,
    Saga,
    WaitTimeout,
    condition,
    continue_as_new,
    current_step,
    first,
    gather,
    now,
    on_signal,
    patched,
    random,
    set_tags,
    sleep,
    step,
    uuid4,
    wait_for_signal,
    workflow,
)
from durableflows.engine import executor
from durableflows.engine.host import Host
from durableflows.models import Work
from durableflows.store import dispatch
from durableflows.store.sessions import DjangoSession
from tests.app.models import Row
from tests.engine.kit import Declined, decline, echo, sql, write, written


@step(retry=Retry(attempts=4))
def third_time(label):
    if current_step().attempt < 3:
        raise ConnectionError(label)
    return label


@workflow
def until_cancelled(label):
    try:
        wait_for_signal("never")
    except Cancelled:
        write(f"{label} clean-up")
        raise


@workflow
def interpret(program, results=()):
    results = list(results)
    for index, (name, label, inner) in enumerate(program):
        if name == "continue":
            continue_as_new(program[index + 1 :], results)
        results.append(CALLS[name](label, inner))
    return results


def chance(label, _):
    drawn = uuid4(), now(), random()
    return echo(drawn) == drawn


def handled(label, _):
    got = []
    on_signal(label, got.append)
    third_time(label)
    return condition(lambda: len(got) == 2) and got


def unanswered(label, _):
    try:
        return wait_for_signal(f"{label} never", 5)
    except WaitTimeout:
        return condition(lambda: False, 5), condition(lambda: False, 0)


def undone(label, inner):
    with suppress(Declined), Saga() as saga:
        saga.on_failure(write.using(queue="other"), f"{label} undo 1")
        saga.on_failure(third_time, label)
        results = [CALLS[name](*rest) for name, *rest in inner if name != "continue"]
        saga.on_failure(write, f"{label} undo 2")
        decline()
    return results


def start_program(program):
    child = interpret.start(program)
    for name, payload in signals_for(program):
        child.signal(name, payload)
    return child


def raced(label, _):
    loser = until_cancelled.start(label)
    winner = first([loser, write.start(label)])
    loser.cancel()
    with suppress(RunFailed):
        loser.result()
    return winner.result()


def gathered(label, inner):
    handles = [start_program(inner), write.start(label), decline.start(label)]
    return [repr(each) for each in gather(handles, return_exceptions=True)]


CALLS = {
    "atomic": lambda label, _: write(label),
    "remote": lambda label, _: write.using(queue="other")(label),
    "retried": lambda label, _: third_time(label),
    "sleep": lambda label, _: sleep(30),
    "patch": lambda label, _: (patched(label), set_tags(at=label)),
    "map": lambda label, _: write.map([f"{label} {n}" for n in range(4)], limit=2),
    "signal": lambda label, _: (wait_for_signal(label), write(label), wait_for_signal(label)),
    "chance": chance,
    "handler": handled,
    "timeout": unanswered,
    "first": raced,
    "saga": undone,
    "gather": gathered,
    "child": lambda label, inner: start_program(inner).result(),
}
NESTING = ("saga", "gather", "child")


def generate(rng, path="", depth=2):
    names = [name for name in [*CALLS, "continue"] if depth or name not in NESTING]
    return [
        (name, f"{path}/{index}", generate(rng, f"{path}/{index}", depth - 1) if name in NESTING else None)
        for index, name in enumerate(rng.choices(names, k=rng.randint(1, 2 + 2 * depth)))
    ]


def signals_for(program):
    for name, label, inner in program:
        if name in ("signal", "handler"):
            yield from [(label, 1), (label, 2)]
        elif name == "saga":
            yield from signals_for(inner)


class Crash(BaseException):
    pass


class CrashingHost(Host):
    """May die before or after anything that it writes. May keep a stack warm while other hosts go on."""

    def __init__(self, world, warm):
        super().__init__("default")
        self.world, self.warm, self.claim = world, warm, None

    def risking(self, action, *args):
        self.world.maybe_crash()
        answer = action(*args)
        self.world.maybe_crash()
        return answer

    def write(self, change):
        return self.risking(super().write, change)

    def commit(self, connection, change):
        return self.risking(super().commit, connection, change)

    def finish(self, claim, change):
        return self.risking(super().finish, claim, change)

    def function_of(self, step):  # the first thing after an atomic step's commit may be the next step
        return self.risking(super().function_of, step)

    def keeps_warm(self, replay_cost, wait):
        return self.warm

    def wait_warm(self, claim, release):
        self.finish(claim, release)
        resumed = Context().run(self.world.run, claim)
        self.claim = resumed or claim
        return resumed


class World:
    def __init__(self, rng, crash_rate, program):
        self.rng, self.crash_rate, self.crashes = rng, crash_rate, 0
        self.session = DjangoSession("default")
        self.handle = interpret.start(program)
        self.unsent = list(signals_for(program))

    def maybe_crash(self):
        if self.rng.random() < self.crash_rate:
            self.crashes += 1
            raise Crash

    def run(self, warm=None):
        """Runs all there is, or returns early with a claim for the stack that is kept warm."""
        while claim := self.next_claim():
            same = warm and (claim.run, claim.history_start) == (warm.run, warm.history_start)
            if same and self.rng.random() < 0.5:
                return claim
            host = CrashingHost(self, warm=self.crash_rate and not warm and self.rng.random() < 0.5)
            try:
                Context().run(executor.advance, host, claim)
            except Crash:
                self.session.call("write", [(host.claim or claim).handed_back()])
        return None

    def next_claim(self):
        while True:
            if self.unsent and self.rng.random() < 0.2:
                self.handle.signal(*self.unsent.pop(0))
            seen = dispatch.survey(self.session)
            if dispatch.make_due(self.session, seen, lambda ended: None):
                continue
            if seen.lanes:
                return dispatch.claim(self.session, None, {self.rng.choice(sorted(seen.lanes)): 0}, 1)[0]
            if seen.next_due_at:
                offset = float(sql("SELECT current_setting('durableflows.clock_offset', true)") or 0)
                offset += seen.next_due_at - seen.now
                sql("SELECT set_config('durableflows.clock_offset', %s, true)", str(offset))
            elif not self.unsent:
                return None


def outcome(seed, crash_rate):
    Row.objects.all().delete()
    world = World(Random(seed), crash_rate, generate(Random(seed)))
    world.run()
    assert not Work.objects.exists(), world.handle.reason()
    return world.handle.result(0), sorted(written()), world.crashes


SEEDS = range(int(os.environ.get("DURABLEFLOWS_TEST_SEEDS", 30)))


@pytest.mark.parametrize("seeds", [SEEDS[start : start + 10] for start in SEEDS[::10]], ids=str)
def test_crashes_change_neither_the_result_nor_the_atomic_writes(db, seeds):
    crashes = 0
    for seed in seeds:
        result, rows, _ = outcome(seed, 0)
        crashed_result, crashed_rows, count = outcome(seed, 0.1)
        assert (crashed_result, crashed_rows) == (result, rows), f"seed {seed}"
        assert len(set(rows)) == len(rows)
        crashes += count
    assert crashes > len(seeds)
