# mypy: disable-error-code="import-not-found, untyped-decorator"
"""With the ORM in plain steps: at least once."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

from absurd_sdk import Absurd

from benchmarks.project.engines import POLL_SECONDS, Starter
from benchmarks.project.ledger.bodies import nothing, write
from benchmarks.project.shapes import SHAPES


def flow(parameters: tuple[str, int], context: Any) -> None:
    shape, run = parameters
    empty_steps, writes = SHAPES[shape]
    for number in range(empty_steps):
        context.step(f"nothing{number}", partial(nothing, run, number))
    for number in range(writes):
        context.step(f"write{number}", partial(write, run, number, number == writes - 1))


def connect() -> Any:
    app = Absurd(os.environ["DATABASE_URL"], queue_name="bench")
    app.register_task("flow")(flow)
    return app


def setup() -> None:
    absurdctl = Path(sys.executable).with_name("absurdctl")
    subprocess.run([absurdctl, "init", "-d", os.environ["DATABASE_URL"]], check=True)
    connect().create_queue()


def starter() -> Starter:
    app = connect()
    return lambda shape, run: app.spawn("flow", [shape, run])


def work(threads: int, index: int, processes: int) -> None:
    connect().start_worker(concurrency=threads, batch_size=32, poll_interval=POLL_SECONDS)
