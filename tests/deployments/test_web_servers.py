"""Runs started and awaited by views, under real web servers."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection

import pytest

from orders_demo.postgres import free_port
from tests.deployments.site import is_listening
from tests.support.probes import until

pytestmark = pytest.mark.deployment
KEYS = [f"tour-{number}" for number in range(12)]


def get(port, path):
    """The JSON of a success, or else the status."""
    until(lambda: is_listening(port))
    client = HTTPConnection("127.0.0.1", port, timeout=60)
    client.request("GET", path)
    with client.getresponse() as response:
        answer = json.load(response) if response.status == 200 else response.status
    client.close()
    return answer


def test_gunicorn_with_atomic_requests(site):
    site.database |= {"ATOMIC_REQUESTS": True, "CONN_MAX_AGE": 60}
    port = free_port()
    serving = (
        "--bind",
        f"127.0.0.1:{port}",
        "--workers",
        2,
        "--threads",
        4,
        "--preload",
        "--no-control-socket",
    )
    site.python("gunicorn", *serving, "django.core.wsgi:get_wsgi_application()")
    site.worker()
    assert get(port, "/start/undone?fail") == 500
    with ThreadPoolExecutor(8) as clients:
        assert set(clients.map(partial(get, port), [f"/start/{key}" for key in KEYS])) == {"queued"}
        assert set(clients.map(partial(get, port), [f"/result/{key}" for key in KEYS])) == {1}
    site.check_tours(*KEYS)
    assert sorted(site.sql("SELECT name FROM app_account")) == sorted(KEYS)
    assert sorted(site.sql("SELECT key FROM durableflows_workflowrun WHERE parent_id IS NULL")) == sorted(
        KEYS
    )


def test_an_asgi_server_goes_on_serving_while_views_await_results(site):
    port = free_port()
    site.python("uvicorn", "--port", port, "--factory", "django.core.asgi:get_asgi_application")
    site.worker()
    with ThreadPoolExecutor(len(KEYS)) as clients:
        results = clients.map(partial(get, port), [f"/astart/{key}" for key in KEYS])
        started = "SELECT count(*) FROM durableflows_workflowrun WHERE workflow = 'tour'"
        until(lambda: site.sql(started) == [len(KEYS)])
        for key in KEYS:
            assert get(port, f"/asignal/{key}") in ("queued", "running", "waiting", "succeeded")
        assert set(results) == {1}
    site.check_tours(*KEYS)
