"""The hot statements touch as few pages in full tables as in empty ones, on plans cached while empty."""

import uuid
from dataclasses import replace

import pytest
from django.db import connection

from durableflows import step, wait_for_signal, workflow
from durableflows.store import dispatch, transactions
from durableflows.store.records import Entry
from durableflows.store.sessions import DjangoSession

CROWD = 5000


@workflow
def measured(number=0):
    wait_for_signal("go")


@workflow
def crowd(number=0): ...


@step
def child(): ...


class MeasuringSession(DjangoSession):
    """Notes the most rows and index entries that each function has read."""

    def __init__(self):
        super().__init__("default")
        self.read = {}

    def call(self, function, request):
        return self.measure(function, super().call, function, request)

    def measure(self, function, action, *args):
        before = self._rows_read()
        answer = action(*args)
        self.read[function] = max(self.read.get(function, 0), self._rows_read() - before)
        return answer

    def _rows_read(self):
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE 'durableflows%'"
            )
            return cursor.fetchone()[0]


def life_of_a_run(session):
    """Start, claim, checkpoint, child, wait, signal, wake, replay and ending."""
    worker, key = str(uuid.uuid4()), str(uuid.uuid4())
    about = {"id": worker, "host": "", "pid": 1, "threads": 1, "version": "", "lease": 60}
    session.call("enlist", about | {"workflows": [measured.name]})

    def claim(name):
        seen = dispatch.survey(session)
        while dispatch.make_due(session, seen, lambda ended: None):
            seen = dispatch.survey(session)
        lanes = {lane: due - 1 for lane, due in seen.lanes.items() if lane.workflow == name}
        (claimed,) = dispatch.claim(session, worker, lanes, 32)
        return claimed

    def request(definition, **more):
        return {"workflow": definition.name, "queue": "default", "inputs": [["[[],{}]"]], **more}

    session.call("start", request(measured, key=key, concurrency_key="own", timeout=600))
    parent = claim(measured.name)
    done = Entry(0, "step", "a", "succeeded", outcome="1", ended_at=1, recorded=False)
    session.call("checkpoint", parent.change(entries=[done.as_json()]))
    success = transactions.first_success_statement(
        connection.connection.pgconn, parent, replace(done, position=2), "1", 1
    )
    session.measure("checkpoint_success", connection.connection.execute, success)
    started = Entry(1, "child", "b", recorded=False, start=request(child, parent=parent.run))
    waiting = {"state": "waiting", "reason": "", "wake_at_children": 1}
    session.call("write", [parent.change(entries=[started.as_json()], release=waiting)])
    session.call("write", [claim(child.name).change(ending={"status": "succeeded", "result": "1"})])
    session.call("send", {"to": key, "kind": "signal", "name": "go", "payload": "1", "dedupe": "once"})
    claims, _ = dispatch.claim_at_once(session, worker, 32, lambda ended: None, must_survey=False)
    assert claims == []  # it awaits its key
    parent = claim(measured.name)
    session.call("history", {"run": parent.run, "from": 0})
    session.call("history", {"run": parent.run, "positions": [1]})
    session.call("unread", {"run": parent.run, "signal": ["go"], "ask": [], "skip": [], "limit": 32})
    session.call("unblock", {"workflows": [measured.name], "version": ""})
    session.call("free", {"worker": worker, "keep": {parent.run: parent.token}})
    ended = session.call("write", [parent.change(ending={"status": "succeeded", "result": "1"})])["ended"]
    assert ended == [parent.run]


def gather_a_crowd():
    """Sleepers of mixed priority, ready runs of another workflow, held runs, histories and old signals."""
    calls = [()] * CROWD
    for priority in (-1, 1):
        crowd.using(run_after=86400, priority=priority, timeout=60).start_many(calls[: CROWD // 2])
    crowd.start_many(calls)
    crowd.using(concurrency_key="busy").start_many(calls)
    session = DjangoSession("default")
    while dispatch.make_due(session, dispatch.survey(session), lambda ended: None):
        pass
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO durableflows_workflowstep (run_id, position, kind, name, status, started_at, child_id) "
            "SELECT id, 9, 'child', 'a', 'waiting', now(), id FROM durableflows_workflowrun;"
            "INSERT INTO durableflows_inboxitem (run_id, kind, name, sent_at, dedupe) "
            "SELECT id, 'signal', 'go', now(), 'old' FROM durableflows_workflowrun"
        )


@pytest.mark.parametrize("statistics", ["of empty tables", "none", "fresh"])
def test_no_hot_statement_reads_other_runs(db, statistics):
    def analyze():
        with connection.cursor() as cursor:
            for table in ("work", "workflowrun", "workflowstep", "inboxitem", "admission"):
                cursor.execute(f"ANALYZE durableflows_{table}")

    if statistics == "of empty tables":
        analyze()
    life_of_a_run(MeasuringSession())  # caches the plans
    gather_a_crowd()
    if statistics == "fresh":
        analyze()

    session = MeasuringSession()
    life_of_a_run(session)
    assert {"start", "survey", "claim", "checkpoint", "write", "claim_at_once", "admit"} <= set(session.read)
    assert {name: rows for name, rows in session.read.items() if rows > 200} == {}


def test_looking_up_a_child_does_not_read_the_rest_of_a_long_history(db):
    run, session = str(measured.start().id), MeasuringSession()
    session.call("history", {"run": run, "positions": [0]})  # caches the plan
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO durableflows_workflowstep (run_id, position, kind, name, status, started_at, ended_at) "
            "SELECT %s, n, 'child', 'a', 'succeeded', now(), now() FROM generate_series(0, %s) n",
            [run, CROWD],
        )
    assert len(session.call("history", {"run": run, "positions": [7, CROWD]})["entries"]) == 2
    assert session.read["history"] < 20
