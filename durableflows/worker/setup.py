"""What a worker is asked to do, and the code that it does it with."""

import hashlib
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from durableflows.conf import config
from durableflows.registry import definitions
from durableflows.store.records import Json
from durableflows.store.sessions import ServiceSession


@dataclass(frozen=True)
class Setup:
    database: str
    queues: tuple[str, ...] | None  # None: every queue
    processes: int
    threads: int
    shutdown_timeout: float
    burst: bool
    version: str

    def scope(self) -> Json:
        """The runs that this worker can take."""
        return {"workflows": sorted(definitions())} | ({} if self.queues is None else {"queues": self.queues})

    def session(self, tag: str, timeout: float | None = None) -> ServiceSession:
        return ServiceSession(self.database, tag, timeout or max(config().LEASE, 5))


def project_files() -> list[Path]:
    """The loaded source files that are the project's own, or of a package that defines a workflow or step."""
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))
    defining = {each.function.__module__.partition(".")[0] for each in definitions().values()}
    files = {
        Path(file)
        for name, module in list(sys.modules.items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and (name.partition(".")[0] in defining or not file.startswith(installed))
    }
    return sorted(file for file in files if file.is_file())


def code_version() -> str:
    """Blocked runs are tried once under each version."""
    digest = hashlib.sha256()
    for file in project_files():
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]
