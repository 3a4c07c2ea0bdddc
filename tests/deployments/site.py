"""A project deployed on a server of the test's own. The test sees it only from outside, through SQL."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest
from psycopg.types.json import Jsonb

from orders_demo.environment import database
from tests.support.probes import until
from tests.support.workers import ROOT, RunningWorker

LEASE = 2
OLDEST_POSTGRES = os.environ.get("POSTGRES_14_BIN", "/usr/lib/postgresql/14/bin")


def unavailable(why):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


def program(name, folders=f"{os.defpath}:/usr/sbin:/usr/local/bin"):
    return Path(shutil.which(name, path=folders) or unavailable(f"{name} is not in {folders}."))


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


class Site:
    def __init__(self, server, name, folder):
        self.server, self.name, self.folder = server, name, folder
        self.settings = {"DURABLEFLOWS": {"LEASE": LEASE}, "DATABASES": {}}
        self.database = self.settings["DATABASES"]["default"] = self.entry(server)
        self.started = []

    def entry(self, server):
        return database(server.url) | {"NAME": self.name, "OPTIONS": {}}

    def connect(self):
        return psycopg.connect(self.server.url, dbname=self.name, autocommit=True)

    def sql(self, statement, *parameters):
        """The first column."""
        with self.connect() as connection:
            cursor = connection.execute(statement, parameters or None)
            return [row[0] for row in cursor] if cursor.description else None

    def environment(self):
        return os.environ | {
            "DJANGO_SETTINGS_MODULE": "tests.deployments.settings",
            "DEPLOYMENT_SETTINGS": json.dumps(self.settings),
            "DURABLEFLOWS_TEST_MODULES": "tests.deployments.workflows",
            "PYTHONUNBUFFERED": "1",
        }

    def migrate(self):
        command = [sys.executable, "-m", "django", "migrate", "--run-syncdb", "--skip-checks"]
        subprocess.run(command, env=self.environment(), cwd=ROOT, check=True, stdout=subprocess.DEVNULL)

    def launch(self, *command):
        """With a temporary folder of its own, as on another host."""
        home = self.folder / f"process-{len(self.started)}"
        home.mkdir()
        environment = self.environment() | {"TMPDIR": str(home)}
        self.started.append(RunningWorker(list(map(str, command)), environment, home / "log"))
        return self.started[-1]

    def python(self, module, *arguments):
        return self.launch(sys.executable, "-m", module, *arguments)

    def worker(self, *options):
        return self.python("django", "run_workflow_worker", "--skip-checks", *options)

    def start(self, workflow, *arguments, key=None):
        self.sql("SELECT enqueue_workflow(%s, %s, key => %s)", workflow, Jsonb(arguments), key)

    def start_tours(self, *keys):
        with self.connect() as connection, connection.transaction():
            for key in keys:
                connection.execute("SELECT enqueue_workflow('tour', %s, key => %s)", [Jsonb([key]), key])
                connection.execute("SELECT signal_workflow(%s::text, 'number', '3')", [key])

    def start_deposit(self, name):
        self.sql("INSERT INTO app_account (name, balance) VALUES (%s, 0)", name)
        self.start("deposit", name)

    def balances(self):
        return self.sql("SELECT balance FROM app_account ORDER BY name")

    def settle(self):
        """Waits for every run to end, and requires that all succeeded."""
        with self.connect() as connection:
            busy = "SELECT FROM durableflows_workflowrun WHERE status IN ('queued', 'running', 'waiting') LIMIT 1"
            until(lambda: not connection.execute(busy).rowcount, "every run to end", timeout=60)
        others = """SELECT concat_ws(' ', status, reason, error) FROM durableflows_workflowrun
            WHERE status <> 'succeeded'"""
        assert self.sql(others) == []

    def check_tours(self, *keys):
        self.settle()
        steps = "SELECT array_agg(step ORDER BY step) FROM app_row WHERE run = ANY (%s) GROUP BY run"
        assert self.sql(steps, list(keys)) == [[0, 1, 2, 3]] * len(keys)
        results = "SELECT result FROM durableflows_workflowrun WHERE key = ANY (%s)"
        assert self.sql(results, list(keys)) == ["1"] * len(keys)

    def tour(self, times=10, name="tour"):
        keys = [f"{name}-{number}" for number in range(times)]
        self.start_tours(*keys)
        self.check_tours(*keys)

    def failed_attempts(self):
        return self.sql("SELECT error FROM durableflows_failedattempt")

    def close(self):
        for process in self.started:
            process.kill()
            print(f"--- {' '.join(process.process.args[-4:])} ---\n{process.output[-5000:]}")
