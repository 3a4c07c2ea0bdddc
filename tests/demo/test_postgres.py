import os
import signal
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from orders_demo.environment import ROOT
from orders_demo.postgres import Postgres, PostgresError, bundled_bin_dir, free_port

# Prints its database's address, and exits with the status that it is then given.
REPORTER = "import os; print(os.environ['DATABASE_URL'], flush=True); raise SystemExit(int(input()))"


def wrapped(*options, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", "orders_demo.postgres", *options],
        cwd=ROOT,
        env={**os.environ, "DATABASE_URL": "", **environment},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def reporter(*options, **environment):
    process = wrapped(*options, sys.executable, "-c", REPORTER, **environment)
    return process, process.stdout.readline().strip()


def ask(url, query):
    with psycopg.connect(url) as connection:
        return connection.execute(query).fetchone()[0]


def is_gone(url):
    return not Path(psycopg.conninfo.conninfo_to_dict(url)["host"]).exists()


def test_a_server_keeps_its_address_and_data_through_a_crash():
    with Postgres(bin_dir=bundled_bin_dir(18), port=free_port(), settings={"work_mem": "7MB"}) as server:
        url = server.url
        with psycopg.connect(url) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 42 AS answer")
        server.stop("immediate")
        assert not server.running
        server.start()

        assert ask(url, "SELECT answer FROM kept") == 42
        assert ask(url, "SHOW server_version").startswith("18.")
        shown = [ask(url, f"SHOW {name}") for name in ("work_mem", "fsync", "max_connections")]
        assert shown == ["7MB", "on", "300"]
        with pytest.raises(psycopg.OperationalError, match="password"):
            psycopg.connect(url, password="wrong")

        server.stop()
        server.settings["work_mem"] = "plenty"
        with pytest.raises(PostgresError, match='invalid value for parameter "work_mem"'):
            server.start()
    assert not server.data.exists()


def test_a_stop_signal_reaches_the_command_and_the_server_goes():
    process, url = reporter()
    with process:
        assert ask(url, "SHOW listen_addresses") == ""
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert is_gone(url)


def test_a_given_database_is_used_and_the_exit_status_is_kept():
    process, url = reporter(DATABASE_URL="postgresql:///mine")
    process.communicate("3")
    assert (url, process.returncode) == ("postgresql:///mine", 3)


def test_the_last_command_out_stops_the_demo_database(tmp_path):
    state = {"DEMO_STATE_DIR": str(tmp_path / "with space")}
    first, url = reporter("--keep", **state)
    second, same_url = reporter("--keep", **state)
    first.communicate("0")
    with second:
        assert same_url == url
        data = Path(ask(url, "SHOW data_directory"))
        with wrapped("--erase", **state) as refused:
            assert refused.wait() == 1
        second.communicate("0")
    assert is_gone(url)
    assert data.exists()
    with wrapped("--erase", **state) as erase:
        assert erase.wait() == 0
    assert not data.exists()
