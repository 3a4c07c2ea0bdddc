"""What durableflows runs. A timed workflow writes a row when it begins and another when it ends."""

import os
import time
from pathlib import Path
from typing import Any

from benchmarks.project.ledger import bodies
from benchmarks.project.shapes import SHAPES
from durableflows import (
    NonRetryableError,
    atomic_step,
    on_ask,
    on_query,
    on_signal,
    sleep,
    step,
    wait_for_signal,
    workflow,
)
from durableflows.outbox import outbox_handler

nothing = step(name="nothing")(bodies.nothing)
write = atomic_step(name="write")(bodies.write)


@workflow
def flow(shape: str, run: int) -> None:
    empty_steps, writes = SHAPES[shape]
    for number in range(empty_steps):
        nothing(run, number)
    for number in range(writes):
        write(run, number, number == writes - 1)


@outbox_handler("ledger.write")
def deliver(message: Any) -> None:
    bodies.write(message.payload, 0, True)


@workflow
def signalled(run: int) -> None:
    wait_for_signal("go")
    write(run, 0, True)


@workflow
def long_run(run: int, steps: int) -> None:
    done = 0
    on_query("done", lambda: done)
    write(run, 0, False)
    for number in range(steps):
        nothing(run, number)
        done += 1
    write(run, 1, True)


@workflow
def polling(run: int, waits: int) -> None:
    write(run, 0, False)
    for number in range(waits):
        nothing(run, number)
        sleep(0.002)
    write(run, 1, True)


@atomic_step
def write_branch(number: int) -> int:
    return bodies.write(0, number, False)


@workflow
def fan_out(width: int) -> None:
    write(0, 0, False)
    write_branch.map(range(1, width + 1))
    write(0, width + 1, True)


@step
def produce(size: int) -> list[dict[str, Any]]:
    """Records of about 100 bytes, random so that the database cannot compress them away."""
    return [{"id": number, "text": os.urandom(39).hex()} for number in range(size // 100)]


@step
def consume(records: list[dict[str, Any]]) -> int:
    return len(records)


@workflow
def carrying(run: int, size: int) -> None:
    write(run, 0, False)
    consume(produce(size))
    write(run, 1, True)


@step
def wait_on_io(run: int, seconds: float, journal: str) -> None:
    """Leaves its mark in a file, since a row would need a connection of its own."""
    time.sleep(seconds)
    with Path(journal).open("a") as file:
        file.write(f"{run}\n")


@workflow
def slow_call(run: int, seconds: float, journal: str) -> None:
    wait_on_io(run, seconds, journal)


@workflow
def sleeper(steps: int) -> None:
    on_query("steps", lambda: steps)
    on_signal("note", lambda: None)
    on_ask("steps", lambda: steps)
    for number in range(steps):
        nothing(0, number)
    sleep(30 * 86400)


@step
def settle(fails: bool) -> None:
    if fails:
        raise NonRetryableError("The card was declined.")


@workflow
def payment(fails: bool) -> None:
    settle(fails)
