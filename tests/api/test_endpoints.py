from decimal import Decimal

import pytest
from django.db import connection

from durableflows import get_handle
from durableflows.models import AuditEntry, WorkflowRun
from tests.operations.flows import approval, pay

IDEMPOTENT = {"Idempotency-Key": "request-1"}


def test_a_start_keeps_every_digit_and_hides_secrets(api, flows):
    body = (
        '\ufeff{"workflow": "ops.pay",\r\n "arguments": {"amount": 0.10000000000000000000001}, "key": 7}\r\n'
    )
    started = api.post("runs/", body.encode())
    assert (started.status_code, api.get("runs/7/result/").status_code) == (201, 202)
    flows.drain()
    assert get_handle("7").result()["amount"] == Decimal("0.10000000000000000000001")

    shown = api.client.get(started["Location"])
    assert shown.json()["result"] == {"amount": "0.10000000000000000000001", "auth_token": "********"}
    assert "no-store" in shown["Cache-Control"]
    assert b"hush" not in api.get("runs/7/history/").content + api.get("runs/7/result/").content
    assert not AuditEntry.objects.filter(action="export").exists()
    assert api.get("runs/7/result/", exact="true").json()["result"]["auth_token"] == "tok-hush"
    assert AuditEntry.objects.filter(action="export").count() == 1


def test_an_idempotency_key_makes_a_repeat_harmless(api, flows):
    body = {"workflow": "ops.pay", "arguments": [1]}
    first, again = api.post("runs/", body, **IDEMPOTENT), api.post("runs/", body, **IDEMPOTENT)
    assert (first.status_code, again.status_code, again.json()["id"]) == (201, 200, first.json()["id"])
    other = api.post("runs/", body | {"arguments": [2]}, **IDEMPOTENT)
    assert (other.status_code, other.json()["code"]) == (409, "key_conflict")

    approval.using(key="a").start()
    sent = [api.post("runs/a/signal/", {"name": "x"}, **IDEMPOTENT).json()["changed"] for _ in range(2)]
    assert sent == [True, False]
    assert api.post("runs/a/ask/", {"name": "add"}, **IDEMPOTENT).json()["field"] == "Idempotency-Key"


@pytest.mark.parametrize(
    ("path", "body", "status", "field"),
    [
        ("runs/", {}, 400, "workflow"),
        ("runs/", {"workflow": "ops.pya"}, 400, "workflow"),
        ("runs/", {"workflow": "ops.charge"}, 400, "workflow"),
        ("runs/", {"workflow": "ops.pay", "arguments": {"amount": "lots"}}, 400, "amount"),
        ("runs/", {"workflow": "ops.pay", "args": [1]}, 400, "args"),
        ("runs/", {"workflow": "ops.approval", "\ud800": 1}, 400, "\ud800"),
        ("runs/", {"workflow": "ops.approval", "key": "a\0"}, 400, "key"),
        ("runs/", {"workflow": "ops.approval", "tags": {"a": []}}, 400, "tags.a"),
        ("runs/", {"workflow": "ops.approval", "timeout": 10**400}, 400, "timeout"),
        ("runs/", {"workflow": "ops.approval", "run_after": "9999-12-31T23:00-14:00"}, 400, "run_after"),
        ("runs/?database=nowhere", {"workflow": "ops.approval"}, 400, "database"),
        ("runs/", "[1]", 400, None),
        ("runs/", "{'workflow': 1}", 400, None),
        ("runs/", b"\xff\xfe{", 400, None),
        pytest.param("runs/", "[" * 100_000, 413, None, id="deep"),
        pytest.param("runs/", " " * 3_000_000, 413, None, id="large"),
        ("runs/missing/cancel/", "", 404, None),
        ("runs/%00/cancel/", "", 404, None),
        ("runs/a/retry/", "", 409, None),
        ("runs/a/fork/", {"from_step": "nothing"}, 409, None),
        ("runs/a/query/", {"name": "shar"}, 400, "name"),
        ("runs/a/query/", {"name": "share", "arguments": ["x"]}, 400, "factor"),
        ("runs/a/ask/", {"name": "add", "payload": "x"}, 400, "amount"),
        ("runs/a/ask/", {"name": "add", "payload": -1}, 422, None),
        ("runs/a/ask/", {"name": "add", "timeout": "nan"}, 400, "timeout"),
    ],
)
def test_bad_input_is_refused_by_name(api, flows, path, body, status, field):
    approval.using(key="a").start()
    flows.drain()
    response = api.post(path, body)
    assert (response.status_code, response.json()["field"]) == (status, field)
    assert WorkflowRun.objects.count() == 1


@pytest.mark.parametrize("use_tz", [True, False])
def test_a_time_keeps_its_offset(api, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "America/New_York"
    for key, when in {"offset": "2200-01-01T12:00+02:00", "local": "2200-01-01 05:00"}.items():
        api.post("runs/", {"workflow": "ops.approval", "key": key, "run_after": when})
        assert api.get(f"runs/{key}/").json()["reason"] == "Starts at 2200-01-01 10:00:00 UTC."
    assert len(api.get("runs/", since="0001-01-01T00:00+14:00", until="9999-12-31").json()["results"]) == 2


def test_pages_of_runs_neither_skip_nor_repeat_while_runs_start(api):
    started = approval.using(tags={"tenant": "acme"}).start_many([()] * 5)
    pay.start(1)
    page, seen = api.get("runs/", limit=2, tag="tenant=acme", status=" Queued").json(), []
    while True:
        seen += [run["id"] for run in page["results"]]
        approval.using(tags={"tenant": "acme"}).start()
        if page["next"] is None:
            break
        page = api.client.get(page["next"]).json()
    assert seen == [str(handle.id) for handle in reversed(started)]
    for name, value in {"status": "done", "tag": "acme", "cursor": "x", "state": "failed"}.items():
        assert api.get("runs/", **{name: value}).json()["field"].startswith(name)


def test_a_failed_run_is_found_read_and_retried(api, flows, outage):
    pay.using(key="order-4711").start(5)
    flows.advance(60)
    (run,) = api.get("runs/", search=" 4711").json()["results"]
    (entry,) = api.get(f"runs/{run['id']}/history/").json()["results"]
    assert (run["status"], entry["error"]["type"]) == ("failed", "ConnectionError")
    outage.clear()
    assert api.post(f"runs/{run['id']}/retry/").status_code == 200
    flows.drain()
    assert api.get("runs/order-4711/result/", wait=5).json()["status"] == "succeeded"


@pytest.mark.django_db(databases=["default", "shard"])
def test_a_shard_holds_its_own_runs_and_audit_entries(api):
    started = api.post("runs/?database=shard", {"workflow": "ops.approval", "key": "far"})
    assert api.client.get(started["Location"]).json()["key"] == "far"
    assert api.get("runs/far/").status_code == 404
    assert (AuditEntry.objects.count(), AuditEntry.objects.using("shard").count()) == (0, 1)


def test_a_real_worker_answers_an_ask_under_atomic_requests(workers, api, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    api.post("runs/", {"workflow": "ops.approval", "key": "a"})
    assert api.post("runs/a/ask/", {"name": "add", "payload": 1, "timeout": 0.01}).status_code == 202
    workers.start()
    assert api.post("runs/a/ask/", {"name": "add", "payload": 1.5, "timeout": 60}).json() == {"answer": "2.5"}
    api.post("runs/a/signal/", {"name": "approve", "payload": "9.90"})
    assert api.get("runs/a/result/", wait=60).json() == {
        "status": "succeeded",
        "result": "9.90",
        "error": None,
    }
