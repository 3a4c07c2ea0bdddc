"""--reload: restarts the worker when the project's code changes. For development."""

import signal
import subprocess
import sys
import time
from pathlib import Path

from durableflows.worker.outages import log
from durableflows.worker.setup import project_files


def _stamps(folders: set[Path]) -> dict[Path, float]:
    # Whole folders, so that a new module counts too.
    files = (file for folder in folders for file in folder.glob("*.py"))
    return {file: file.stat().st_mtime for file in files if file.exists()}


def run_with_reloading() -> None:
    command = [sys.executable, *(word for word in sys.orig_argv[1:] if word != "--reload")]
    folders = {file.parent for file in project_files()}
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    while True:
        before = _stamps(folders)
        # In a session of its own, so that Ctrl-C reaches it once, from here.
        with subprocess.Popen(command, start_new_session=True) as worker:
            try:
                while _stamps(folders) == before:
                    time.sleep(0.5)
                log.info("The code has changed, so the worker restarts.")
            except KeyboardInterrupt:
                return
            finally:
                worker.terminate()
