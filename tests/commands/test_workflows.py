import io
import json
import socket
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command

from durableflows import get_handle
from durableflows.models import AuditEntry, WorkflowRun
from durableflows.operations import health
from tests.operations.flows import approval, pay
from tests.operations.test_health import enlist
from tests.support.probes import until


def run(*arguments):
    """The exit status, and all that was printed."""
    out = io.StringIO()
    try:
        call_command("workflows", *map(str, arguments), stdout=out, stderr=out)
    except CommandError as error:
        return error.returncode, out.getvalue() + str(error)
    return 0, out.getvalue()


def data(*arguments):
    status, output = run(*arguments, "--json")
    assert status == 0, output
    return json.loads(output)


def test_a_failed_run_is_found_read_and_retried(flows, outage):
    assert run("start", "ops.pay", '{"amount": 19.90}', "--key", "order-4711", "--tag", "a=b")[0] == 0
    flows.advance(60)
    assert "order-4711" in run("list", "4711", "--status", "FAILED", "--tag", "a=b", "--since", "2h")[1]
    assert run("list", "--workflow", "other") == (0, "No run matches.\n")
    shown = run("show", "order-4711")[1]
    assert "amount=Decimal('19.90')" in shown
    assert "attempt 2   ConnectionError" in shown
    assert "hush" not in shown

    outage.clear()
    assert data("retry", "order-4711")["status"] == "queued"
    flows.drain()
    assert data("show", "order-4711")["result"]["amount"] == "19.90"
    assert data("fork", "order-4711", "charge", "--key", "again")["key"] == "again"
    assert data("delete", "order-4711")["changed"]
    assert [each["key"] for each in data("list")] == ["again"]


def test_talking_to_a_run_and_steering_it(flows, django_capture_on_commit_callbacks):
    handle = approval.using(key="a").start()
    assert run("ask", "a", "add", "7.50") == (0, "Decimal('7.50')\n")
    assert data("query", "a", "share", "[3]") == {"answer": "2.50"}
    for action, status in (("pause", "paused"), ("resume", "waiting"), ("cancel", "cancelled")):
        assert run(action, "a")[0] == 0
        flows.drain()
        assert handle.status() == status
    assert set(AuditEntry.objects.values_list("via", flat=True)) == {"command"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "7"], "Did you mean 'order-7'"),
        (["show", "order-7", "--database", "nowhere"], "alias"),
        (["start", "ops.pya"], "Did you mean 'ops.pay'"),
        (["start", "ops.pay", '{"amount": "lots"}'], "amount"),
        (["start", "ops.pay", "{amount: 1}"], "line 1, column 2"),
        (["start", "ops.pay", "@no-such-file"], "cannot be read"),
        (["start", "ops.approval", "--wait", "0"], "has not ended"),
        (["signal", "order-7", "approve"], "has ended"),
        (["terminate", "order-7"], "has ended"),
        (["retry", "order-7"], "nothing to retry"),
        (["list", "--since", "yesterday"], "expected a time"),
        (["prune"], "--older-than"),
        (["prune", "--older-than", "30"], "30d"),
        (["prune", "--older-than=-1 day"], "30d"),
        (["prune", "--older-than", "1 month"], "30d"),
        (["list", "--since", "01/02/2030"], "expected a time"),
    ],
)
def test_a_refusal_names_its_cause_and_fails(flows, arguments, message):
    pay.using(key="order-7").start(1)
    flows.drain()
    status, output = run(*arguments)
    assert status != 0
    assert message in output


@pytest.mark.parametrize("since", ["2000-01-31t09:30z", " 31 Jan 2000 9:30am", "2000/1/31", "1W", "2h 30m"])
def test_times_are_spelt_as_in_json(flows, since):
    pay.using(key="order-7").start(1)
    assert "order-7" in run("list", "--since", since)[1]
    assert run("list", "--until", since)[0] == 0
    assert "order-7" not in run("list", "--until", since)[1]


def test_text_from_users_cannot_drive_the_terminal(flows, outage):
    key = "a\x1b]0;title\x07\nforged line\u202e\x9b"
    pay.using(key=key, tags={"x": key}, queue=key).start(1)
    flows.advance(60)
    pay.using(queue=key).start(1)
    for arguments in (["list"], ["show", key], ["show", key, "--json"], ["status"], ["delete", key + "x"]):
        output = run(*arguments)[1]
        assert "forged" in output
        assert output.replace("\n", "").isprintable()
        assert "\nforged" not in output


def test_json_comes_from_a_file_as_windows_saves_it_or_from_a_pipe(flows, tmp_path, monkeypatch):
    file = tmp_path / "arguments.json"
    file.write_bytes(b'\xef\xbb\xbf{\r\n"amount": 1.10\r\n}\r\n')
    data("start", "ops.pay", f"@{file}", "--key", "a")
    data("start", "ops.approval", "--key", "b")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"2.20\r\n")))
    data("signal", "b", "approve", "-")
    flows.drain()
    assert (str(get_handle("a").result()["amount"]), get_handle("b").result()) == ("1.10", Decimal("2.20"))


def test_an_export_replays(flows, tmp_path):
    pay.using(key="a").start(1)
    flows.drain()
    (tmp_path / "a.json").write_text(run("show", "a", "--export")[1])
    assert data("replay", tmp_path / "a.json")["replayed"] == 1
    assert AuditEntry.objects.get().action == "export"


def test_prune_deletes_only_what_is_old(flows):
    pay.start(1)
    flows.advance(3 * 86400)
    assert data("prune", "--older-than", "4d")["runs"] == 0
    assert data("prune", "--older-than", "2 days")["runs"] == 1
    assert not WorkflowRun.objects.exists()


@pytest.mark.django_db(databases=["default", "shard"])
def test_the_database_option_works_on_either_side_of_the_subcommand():
    run("--database", "shard", "start", "ops.approval")
    assert (len(data("list")), len(data("list", "--database", "shard"))) == (0, 1)


def test_status_is_a_probe(db):
    enlist(["default"])
    assert data("status")["ok"]
    approval.using(queue="mail").start()
    status, output = run("status")
    assert status == 1
    assert "No live worker takes queue 'mail' (1 due)" in output
    assert run("status", "--ignore", "unserved_queue")[0] == 0


def test_status_names_the_session_whose_old_snapshot_holds_back_vacuum(other_connection, monkeypatch):
    enlist()
    with other_connection.transaction():
        other_connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        other_connection.execute("SET LOCAL application_name = 'nightly-report'")
        (pid,) = other_connection.execute("SELECT pg_backend_pid()").fetchone()
        approval.start()
        assert run("status")[0] == 0
        monkeypatch.setattr(health, "OLD_SNAPSHOT_SECONDS", 0)
        status, output = run("status")
    assert status == 1
    assert f"holds back vacuum, so the tables bloat: session {pid} " in output
    assert "nightly-report" in output
    assert f"session {pid} " not in run("status")[1]


def test_alive_needs_a_live_lease_on_this_host(workers):
    enlist(host="elsewhere")
    enlist(host=socket.gethostname(), lease=-60)
    assert run("alive")[0] == 1
    worker = workers.start()
    until(lambda: run("alive")[0] == 0)
    assert run("alive", "--processes", 2)[0] == 1
    worker.stop()
    assert run("alive")[0] == 1
