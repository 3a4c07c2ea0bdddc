"""How a test watches and holds up code in other processes, without the database."""

import os
import time
from pathlib import Path


def _file(name):
    return Path(os.environ["DURABLEFLOWS_TEST_PROBES"], name)


def trace(name, value=""):
    """Notes that this point was passed."""
    with _file(name).open("a") as file:
        file.write(f"{value}\n")


def traces(name):
    return _file(name).read_text().splitlines() if _file(name).exists() else []


def gate(name):
    """Notes the process id under `name`, then waits for open_gate()."""
    trace(name, os.getpid())
    while not is_open(name):
        time.sleep(0.005)


def is_open(name):
    return _file(f"{name}.open").exists()


def open_gate(name):
    _file(f"{name}.open").touch()


def reached(name, times=1):
    """Waits until the gate or trace has been reached, and returns what was noted that time."""
    return until(lambda: traces(name)[times - 1 : times], f"{name} to be reached {times} times")[0]


def until(condition, what=None, timeout=30):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Waited {timeout} s for {what or condition}."
        time.sleep(0.01)
    return value
