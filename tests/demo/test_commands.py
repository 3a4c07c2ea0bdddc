"""The demo as people run it: manage.py, real workers and a real SIGKILL, on a database of its own."""

import os
import re
import secrets
import signal
import subprocess
import sys
import time
from urllib.error import URLError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import psutil
import psycopg
import pytest

from orders_demo.environment import ROOT
from orders_demo.postgres import free_port


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    name, server = f"test_demo_{secrets.token_hex(4)}", os.environ["DATABASE_URL"]
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield {
            **os.environ,
            "DATABASE_URL": urlsplit(server)._replace(path=f"/{name}").geturl(),
            "DJANGO_SETTINGS_MODULE": "orders_demo.settings",
            "DEMO_STATE_DIR": str(tmp_path_factory.mktemp("state")),
        }
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


def manage(environment, *arguments):
    command = [sys.executable, ROOT / "manage.py", *arguments]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def test_the_demo_survives_its_kill_and_adds_up(environment):
    demo = manage(environment, "demo")
    output = demo.communicate()[0]
    assert demo.returncode == 0, output
    assert re.search(r"SIGKILL, with [1-9]\d* orders unfinished", output)
    assert "answers the status query: awaiting approval" in output
    assert "after the approve signal: shipped" in output
    assert "This time: 32 shipped, 9 failed, 1 rejected" in output


def fetch(url):
    deadline = time.monotonic() + 30
    while True:
        try:
            return build_opener(ProxyHandler({})).open(url).read().decode()
        except URLError as error:
            if not isinstance(error.reason, ConnectionRefusedError) or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def test_serve_shows_the_shop_and_leaves_no_process(environment):
    port = free_port()
    with manage(environment, "serve", "--port", str(port)) as serve:
        try:
            assert re.search(r"Log in as admin, with the password \S{50}", serve.stdout.readline())
            assert "Espresso machine" in fetch(f"http://127.0.0.1:{port}/")
            assert "body" in fetch(f"http://127.0.0.1:{port}/static/admin/css/base.css")
            children = psutil.Process(serve.pid).children(recursive=True)
        finally:
            serve.terminate()
        serve.communicate()
    assert serve.returncode == 128 + signal.SIGTERM
    assert len(children) >= 3
    assert psutil.wait_procs(children, timeout=5)[1] == []
