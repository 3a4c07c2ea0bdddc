"""What a step costs in messages to the database, counted inside a real worker."""

import os
import re
from collections import Counter

from django.db.backends.signals import connection_created

from durableflows import atomic_step, step, workflow
from durableflows.store import wire
from tests.app.models import Row
from tests.support.probes import trace, traces

STEPS = 50


def count_messages():
    exchange = wire.exchange

    def counted(pgconn, statements, *args):
        trace(
            "messages",
            " ".join(re.findall(r"^BEGIN|(?<=durableflows_)\w+(?=\()|COMMIT$", statements.decode())),
        )
        return exchange(pgconn, statements, *args)

    def query(execute, sql, *args):
        trace("messages", f"ORM {sql.split()[0]}")
        return execute(sql, *args)

    wire.exchange = counted
    connection_created.connect(lambda connection, **_: connection.execute_wrappers.append(query), weak=False)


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


def test_an_atomic_step_takes_as_many_round_trips_as_its_bare_transaction(workers):
    messages = messages_for(workers, "write")
    assert [messages[each] for each in ("BEGIN", "ORM INSERT", "checkpoint COMMIT")] == [STEPS] * 3
    assert messages["write"] == messages["history"] == 0


def test_a_plain_step_takes_one_and_reads_nothing(workers):
    messages = messages_for(workers, "nothing")
    assert (messages["write"], messages["history"], messages["BEGIN"]) == (STEPS, 0, 0)


def test_waiting_threads_share_commits(workers):
    handles = repeat.start_many([("nothing",)] * 16)
    workers.burst("--threads", 16)
    assert all(handle.status().ended for handle in handles)
    assert traces("messages").count("write") < 16 * STEPS / 2
