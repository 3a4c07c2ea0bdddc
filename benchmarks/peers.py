"""The other engines: their own Python environment, and Temporal's development server."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path

from benchmarks.jobs import BenchmarkError, wait_until
from orders_demo.environment import ROOT
from orders_demo.postgres.server import free_port
from orders_demo.processes import kill

OURS = "durableflows"
BARE = "bare"
WORKFLOW_PEERS = ("absurd", "dbos", "temporal")
TASK_PEERS = ("procrastinate", "django-tasks-db")
ENGINES = (OURS, BARE, *WORKFLOW_PEERS, *TASK_PEERS)

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
ENVIRONMENT = ROOT / ".venv-peers"


def pins() -> list[str]:
    return [line for line in REQUIREMENTS.read_text().splitlines() if line and not line.startswith("#")]


@cache
def _peers_python() -> Path:
    python, stamp = ENVIRONMENT / "bin" / "python", ENVIRONMENT / "installed"
    wanted = [*pins(), f"Django=={version('Django')}", f"psycopg[binary]=={version('psycopg')}"]
    description = "\n".join([sys.version, *wanted])
    if not stamp.exists() or stamp.read_text() != description:
        print(f"Installing the peers in {ENVIRONMENT}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", "--clear", ENVIRONMENT], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "--disable-pip-version-check", *wanted], check=True
        )
        stamp.write_text(description)
    return python


def python_for(engine: str) -> Path:
    return Path(sys.executable) if engine in (OURS, BARE) else _peers_python()


@contextmanager
def temporal_server(log: Path) -> Iterator[str]:
    """A new in-memory server on loopback, so that it is empty, and idles through no other measurement."""
    port = free_port()
    address = f"127.0.0.1:{port}"
    with log.open("a") as output:
        server = subprocess.Popen(
            [
                *("temporal", "server", "start-dev", "--headless", "--log-level=error"),
                *("--ip=127.0.0.1", f"--port={port}"),
                "--dynamic-config-value=frontend.enableServerVersionCheck=false",
            ],
            env={**os.environ, "TEMPORAL_VERSION_CHECK_DISABLED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def is_serving() -> bool:
        if server.poll() is not None:
            raise BenchmarkError(f"Temporal's server did not start. See {log}.")
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)):
                return False
        asking = ("temporal", "workflow", "count", f"--address={address}", "--namespace=default")
        return subprocess.run(asking, capture_output=True, check=False).returncode == 0

    try:
        wait_until(is_serving, "Temporal's server")
        yield address
    finally:
        kill(server)
