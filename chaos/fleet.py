"""The soak's workers."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from chaos.database import column
from orders_demo import processes
from orders_demo.environment import ROOT

THREADS = 8


def write_release(folder: Path, number: int) -> Path:
    """Returns the folder to put on the path."""
    release = folder / f"release-{number}"
    release.mkdir(exist_ok=True)
    (release / "chaos_release.py").write_text(f"NUMBER = {number}\n")
    return release


class Worker:
    """One run_workflow_worker command, which a fault may end and start again."""

    def __init__(self, name: str, folder: Path, url: str, *options: str) -> None:
        self.release = 0
        self.skew = 0.0
        self._log = folder / f"{name}.log"
        self._folder, self._url, self._options = folder, url, options
        self.start()

    def start(self) -> None:
        command = [sys.executable, "-u", "-m", *processes.WORKER, "--skip-checks", "--verbosity=0"]
        environment = os.environ | {
            "DATABASE_URL": self._url,
            "CHAOS_SKEW": str(self.skew),
            "PYTHONPATH": str(write_release(self._folder, self.release)),
            "TMPDIR": str(self._folder),
        }
        with self._log.open("a") as log:
            self.supervisor = subprocess.Popen(
                [*command, f"--threads={THREADS}", *self._options],
                env=environment,
                cwd=ROOT,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def children(self) -> dict[str, psutil.Process]:
        """Its processes that hold a lease, by worker id, the oldest first."""
        if self.supervisor.poll() is not None:
            raise RuntimeError(f"A worker exited by itself. See {self._log}.")
        alive = {child.pid: child for child in psutil.Process(self.supervisor.pid).children()}
        leases = column("SELECT ARRAY[id::text, pid::text] FROM durableflows_worker ORDER BY started_at")
        return {worker: alive[int(pid)] for worker, pid in leases if int(pid) in alive}

    def signal_all(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.supervisor.pid, number)

    def restart(self) -> None:
        self.supervisor.terminate()
        if status := self.supervisor.wait(60):
            raise RuntimeError(f"A worker exited with status {status} on SIGTERM. See {self._log}.")
        self.start()

    def kill(self) -> None:
        processes.kill(self.supervisor)
