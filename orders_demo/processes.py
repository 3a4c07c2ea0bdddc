"""The processes that `demo` and `serve` start. None outlives the command."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from orders_demo.environment import ROOT

HOST = "127.0.0.1"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
WORKER = ("django", "run_workflow_worker", "--shutdown-timeout", "5")


def exit_on_stop_signals() -> None:
    """Turn the first stop signal into SystemExit, and let no later one interrupt the clean-up."""

    def leave(number: int, _: object) -> None:
        for each in STOP_SIGNALS:
            signal.signal(each, signal.SIG_IGN)
        sys.exit(128 + number)

    for number in STOP_SIGNALS:
        signal.signal(number, leave)


def kill(process: subprocess.Popen[bytes]) -> None:
    """SIGKILL a process together with those that it forked."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def running(module: str, *arguments: str, log: IO[str] | None = None) -> Iterator[subprocess.Popen[bytes]]:
    """Run `python -m module` in a process group of its own, and stop it on the way out."""
    process = subprocess.Popen(
        [sys.executable, "-u", "-m", module, *arguments],
        cwd=ROOT,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(15)
        except subprocess.TimeoutExpired:
            kill(process)


@contextmanager
def website(port: int, log: IO[str] | None = None) -> Iterator[subprocess.Popen[bytes]]:
    """Serve the site on loopback. Workers started meanwhile send the webhook to its accountant."""
    os.environ.setdefault("WEBHOOK_URL", f"http://{HOST}:{port}/accountant/")
    os.environ["no_proxy"] = f"{HOST},{os.environ.get('no_proxy', '')}"
    options = ["--bind", f"{HOST}:{port}", "--threads=8", "--log-level=warning", "--no-control-socket"]
    with running("gunicorn", "orders_demo.wsgi", *options, log=log) as process:
        yield process
