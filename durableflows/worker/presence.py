"""Lets workers on one host see at once that a neighbour is dead, without waiting out its lease.

A worker and its supervisor hold a lock on a file. The kernel drops it when both are gone.
"""

import fcntl
import os
import tempfile
from contextlib import suppress
from pathlib import Path


def _path(worker: str) -> Path:
    return Path(tempfile.gettempdir(), f"durableflows-{worker}.lock")


def announce(worker: str) -> int | None:
    """The descriptor to keep open. None on a host with nowhere to write, where the lease alone decides."""
    try:
        descriptor = os.open(_path(worker), os.O_CREAT | os.O_EXCL | os.O_RDONLY, 0o644)
    except OSError:
        return None
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def is_dead(worker: str) -> bool:
    """True only when certain."""
    try:
        with _path(worker).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def forget(worker: str) -> None:
    with suppress(OSError):
        _path(worker).unlink()
