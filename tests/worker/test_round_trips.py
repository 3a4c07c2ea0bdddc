"""What a step costs in messages to the database, counted inside a real worker."""

import os
import re
import sys
from collections import Counter
from pathlib import Path

import pytest
from django.db.backends.signals import connection_created

from durableflows import atomic_step, step, wait_for_signal, workflow
from durableflows.store import wire
from durableflows.worker import lanes
from tests.app.models import Row
from tests.support.probes import trace, traces, until

STEPS = 50


def outline(message):
    return " ".join(re.findall(r"BEGIN|INSERT|(?<=durableflows_)\w+(?=\()|COMMIT\b", message))


def count_messages():
    exchange = wire.exchange

    def counted(pgconn, statements, *args):
        trace("messages", outline(statements.decode()))
        return exchange(pgconn, statements, *args)

    def trace_protocol(connection, **_):
        path = Path(os.environ["DURABLEFLOWS_TEST_PROBES"], "protocol")
        connection.connection.pgconn.trace(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT))

    wire.exchange = counted
    lanes.CHEAP_SURVEY = 60  # a busy machine must not pass for an old snapshot
    connection_created.connect(trace_protocol, weak=False)


if os.environ.get("DURABLEFLOWS_TEST_MODULES") == __name__:
    count_messages()


@atomic_step
def write(number):
    Row.objects.create(run="a", step=number)


@step
def nothing(number):
    return number


@step
def mark(text):
    trace("messages", text)


@workflow
def repeat(name):
    mark("from here")
    for number in range(STEPS):
        {"write": write, "nothing": nothing}[name](number)
    mark("to here")


def messages_for(workers, name):
    worker = workers.start()
    repeat.start(name).result(60)
    worker.stop()
    messages = traces("messages")
    between = Counter(messages[messages.index("from here") : messages.index("to here")])
    return between - Counter(["write"])  # the first mark's own checkpoint


@pytest.mark.skipif(sys.platform != "linux", reason="psycopg traces only on Linux")
def test_an_atomic_step_takes_one_round_trip_fewer_than_its_bare_transaction(workers):
    messages = messages_for(workers, "write")
    sent = Counter(outline(line) for line in traces("protocol") if "\tQuery\t" in line)
    assert sent["BEGIN INSERT"] == sent["checkpoint_success COMMIT"] == STEPS
    assert sent.total() < 2 * STEPS + 10
    assert messages["write"] == messages["history"] == 0


def test_a_plain_step_takes_one_and_reads_nothing(workers):
    messages = messages_for(workers, "nothing")
    assert (messages["write"], messages["history"]) == (STEPS, 0)
    assert not any("BEGIN" in line for line in traces("protocol"))


def test_waiting_threads_share_commits(workers):
    handles = repeat.start_many([("nothing",)] * 16)
    workers.burst("--threads", 16)
    assert all(handle.status().ended for handle in handles)
    assert traces("messages").count("write") < 16 * STEPS / 2


@workflow
def signalled():
    wait_for_signal("go")
    mark("woke")


def test_on_an_idle_worker_one_commit_delivers_a_signal_and_claims_its_run(workers):
    handle = signalled.start()
    workers.start()
    until(lambda: handle.status() == "waiting")
    trace("messages", "sending")
    handle.signal("go")
    handle.result(30)
    messages = traces("messages")
    between = Counter(messages[messages.index("sending") : messages.index("woke")])
    assert between["claim_at_once"] and not (between["deliver"] or between["claim"])


def test_on_an_idle_worker_a_start_is_claimed_with_no_survey_before_it(workers):
    workers.start()
    until(lambda: "claim_at_once" in traces("messages"))
    trace("messages", "starting")
    mark.start("begun").result(30)
    messages = traces("messages")
    between = Counter(messages[messages.index("starting") : messages.index("begun")])
    assert between["claim_at_once"] and not (between["survey"] or between["claim"])
