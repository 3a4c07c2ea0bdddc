"""Attempts that passed a timeout. A thread cannot be killed, so it is tracked until it returns."""

import threading
import time
from collections.abc import Callable
from typing import Any

from durableflows.store.records import Claim

# Past either limit the process is replaced, which is the only way to be rid of them.
MAX_THREADS = 16
MAX_LEASES = 4


class Abandoned:
    def __init__(self, worker: str, call: Callable[[str, Any], Any]) -> None:
        self._worker = worker
        self._call = call
        self._lock = threading.Lock()
        self._threads: dict[threading.Thread, tuple[float, Claim]] = {}

    def add(self, thread: threading.Thread, claim: Claim) -> None:
        """Returns once other workers can know of it, so that no compensation overtakes the attempt."""
        with self._lock:
            self._threads[thread] = (time.monotonic(), claim)
            self._publish()

    def remove(self, thread: threading.Thread) -> None:
        with self._lock:
            del self._threads[thread]
            self._publish()

    def piled_up(self, lease: float) -> bool:
        since = [since for since, _ in list(self._threads.values())]
        return len(since) >= MAX_THREADS or any(
            time.monotonic() - each > MAX_LEASES * lease for each in since
        )

    def _publish(self) -> None:
        runs = {run for _, claim in self._threads.values() for run in (claim.run, claim.parent) if run}
        self._call("set_abandoned", {"worker": self._worker, "runs": sorted(runs)})
