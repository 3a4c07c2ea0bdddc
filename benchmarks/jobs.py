"""The harness's end of `project/launcher.py`: processes that start in milliseconds and never outlive it."""

import json
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from orders_demo.environment import ROOT

PATIENCE = 120.0


class BenchmarkError(Exception):
    """A measurement that cannot be trusted, or could not be made."""


def wait_until(ready: Callable[[], object], what: str, patience: float = PATIENCE) -> None:
    deadline = time.monotonic() + patience
    while not ready():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"Gave up after {patience:g} s of waiting for {what}.")
        time.sleep(0.03)


class Job:
    """One call, in a process group of its own."""

    def __init__(self, line: socket.socket, log: Path) -> None:
        self._line, self._log = line, log
        self._stream = line.makefile("rw")
        self._answer: dict[str, Any] | None = None
        self.pid = int(self._read(PATIENCE))

    def _read(self, patience: float) -> str:
        self._line.settimeout(patience)
        try:
            text = self._stream.readline()
        except TimeoutError:
            raise BenchmarkError(f"A job gave no answer in {patience:g} s. See {self._log}.") from None
        except ConnectionError:
            text = ""
        if not text:
            raise BenchmarkError(f"A process died. {self._log} ends:\n{self._log.read_text()[-1500:]}")
        return text

    def send(self, request: Mapping[str, Any]) -> None:
        print(json.dumps(request), file=self._stream, flush=True)

    def result(self, patience: float = PATIENCE) -> Any:
        self._answer = self._answer or json.loads(self._read(patience))
        if "error" in self._answer:
            raise BenchmarkError(self._answer["error"])
        return self._answer["result"]

    def raise_if_failed(self) -> None:
        if select.select([self._line], [], [], 0)[0]:
            self.result()

    def _family(self) -> list[psutil.Process]:
        process = psutil.Process(self.pid)
        return [process, *process.children(recursive=True)]

    def megabytes(self) -> float:
        return float(sum(process.memory_info().rss for process in self._family()) / 1e6)

    def cpu_seconds(self) -> float:
        return float(sum(sum(process.cpu_times()[:2]) for process in self._family()))

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        with suppress(OSError):
            self._stream.close()


class Launcher:
    def __init__(self, python: Path, environment: Mapping[str, str], log: Path) -> None:
        self._log = log
        self._line, theirs = socket.socketpair()
        with theirs, log.open("a") as output:
            self._process = subprocess.Popen(
                [python, "-m", "benchmarks.project.launcher"],
                env={**os.environ, "DJANGO_SETTINGS_MODULE": "benchmarks.project.settings", **environment},
                cwd=ROOT,
                stdin=theirs.fileno(),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @contextmanager
    def job(self, request: Mapping[str, Any]) -> Iterator[Job]:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, suppress(ConnectionError):  # the job then finds its line closed, and shows the log
                socket.send_fds(self._line, [b"!"], [theirs.fileno()])
            job = Job(ours, self._log)
            try:
                job.send(request)
                yield job
            finally:
                job.kill()

    def close(self) -> None:
        self._line.close()
        self._process.wait()
