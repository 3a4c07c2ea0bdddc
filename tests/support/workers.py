"""Real `run_workflow_worker` processes on the test databases."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from django.conf import settings
from django.db import connections

from tests.support.probes import until

ROOT = Path(__file__).parents[2]


class RunningWorker:
    """A supervisor and its children, as one process group."""

    def __init__(self, command, env, log):
        self._log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                command, env=env, cwd=ROOT, stdout=output, stderr=subprocess.STDOUT, start_new_session=True
            )

    @property
    def output(self):
        return self._log.read_text()

    def says(self, text):
        until(lambda: text in self.output, f"the worker to say {text!r}")

    def signal_all(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self):
        self.signal_all(signal.SIGKILL)
        self.process.wait()

    def stop(self):
        """SIGTERM to the supervisor. Returns the exit status."""
        self.process.terminate()
        return self.wait()

    def wait(self, timeout=60):
        return self.process.wait(timeout)


class Workers:
    def __init__(self, folder, module):
        self._folder = folder
        self._module = module
        self.started = []

    def start(self, *options, modules=None, env=None, **config):
        """`config` adds to the test's DURABLEFLOWS setting. `modules` replaces the test's own module."""
        environment = os.environ | {
            "DJANGO_SETTINGS_MODULE": "tests.settings",
            "DURABLEFLOWS_TEST_DATABASES": json.dumps(
                {alias: connections[alias].settings_dict["NAME"] for alias in connections}
            ),
            "DURABLEFLOWS_TEST_SETTINGS": json.dumps(settings.DURABLEFLOWS | config),
            "DURABLEFLOWS_TEST_MODULES": ",".join([self._module] if modules is None else modules),
            "PYTHONUNBUFFERED": "1",
            "TMPDIR": str(self._folder),
        }
        command = [sys.executable, "-m", "django", "run_workflow_worker", "--skip-checks", *map(str, options)]
        log = self._folder / f"worker-{len(self.started)}.log"
        self.started.append(RunningWorker(command, environment | (env or {}), log))
        return self.started[-1]

    def burst(self, *options, **config):
        worker = self.start("--burst", *options, **config)
        assert worker.wait() == 0, worker.output
        return worker

    def close(self):
        for number, worker in enumerate(self.started):
            worker.kill()
            print(f"--- worker {number} ---\n{worker.output[-4000:]}")
