"""Limits across real worker processes, and under a backlog."""

import os
import signal
import time
from collections import Counter

from django.db import connection

from durableflows import step
from durableflows.models import Work, Worker
from durableflows.store import dispatch
from durableflows.store.sessions import DjangoSession
from tests.support.probes import gate, open_gate, reached, trace, traces, until


@step
def occupy(slot, gated=False):
    trace(slot, "in")
    if gated:
        gate(f"{slot} gate")
    time.sleep(0.005)  # time for a second run to show itself
    trace(slot, "out")


@step(queue="paced")
def paced():
    trace("paced", time.time())


def test_eight_workers_keep_every_limit_through_a_crash(workers, other_connection):
    limits = {"one": {"concurrency": 1}, "keyed": {"concurrency_per_key": 1}, "paced": {"rate": "20/s"}}
    workers.start("--processes", 8, "--threads", 2, QUEUES=limits)
    until(lambda: Worker.objects.count() == 8, timeout=90)
    slots = {"one": occupy.using(queue="one"), "a": occupy.using(queue="keyed", concurrency_key="a")}
    for slot, limited in slots.items():
        limited.start(slot, gated=True)
        reached(f"{slot} gate")
        limited.start_many([(slot,)] * 15)

    with other_connection.transaction():  # a pause that has not committed holds nothing up
        other_connection.execute("INSERT INTO durableflows_queue (name, paused) VALUES ('paced', true)")
        paced.start_many([()] * 21)
        occupy.using(queue="keyed", concurrency_key="b").start_many([("b",)] * 15)
        reached("paced", 21)
        reached("b", 30)
    assert traces("one") == traces("a") == ["in"]

    for pid in {reached(f"{slot} gate") for slot in slots}:
        os.kill(int(pid), signal.SIGKILL)
    for slot in slots:
        open_gate(f"{slot} gate")
    until(lambda: not Work.objects.exists())
    assert traces("one") == traces("a") == ["in", *["in", "out"] * 16]
    assert traces("b") == ["in", "out"] * 15
    times = sorted(map(float, traces("paced")))
    assert times[-1] - times[0] > 0.5


def rows_read():
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT relname, pg_stat_get_xact_tuples_returned(oid) FROM pg_class "
            "WHERE starts_with(relname, 'durableflows_work')"
        )
        return Counter(dict(cursor.fetchall()))


def test_100_000_runs_waiting_elsewhere_are_not_read(flows, probes, settings):
    settings.DURABLEFLOWS = {"QUEUES": {"default": {"concurrency_per_key": 1, "concurrency": 5}}}
    occupy.using(concurrency_key="warm").start("warm")
    flows.drain()  # plans are cached while the tables are empty
    with connection.cursor() as cursor:
        cursor.execute("""
            INSERT INTO durableflows_work (run_id, workflow, queue, priority, state, due_at, concurrency_key, turn)
            SELECT durableflows_new_id(n), 'unknown', (ARRAY['default', 'default', 'other'])[n % 3 + 1], 0,
                CASE WHEN n % 3 = 2 THEN 'ready' WHEN n < 2 THEN 'running' ELSE 'held' END, now(),
                (ARRAY['big', 'ordered'])[n % 3 + 1], CASE WHEN n % 3 = 1 THEN n END
            FROM generate_series(0, 99999) n;
            INSERT INTO durableflows_admission (queue, concurrency_key)
            VALUES ('default', 'big'), ('default', 'ordered')""")
    before = rows_read()
    handle = occupy.using(concurrency_key="small").start("small")
    flows.drain()
    assert handle.status() == "succeeded"

    Work.objects.filter(pk=Work.objects.filter(concurrency_key="ordered", turn=1).get().pk).delete()
    session = DjangoSession("default")
    assert dispatch.Lane("default", "unknown", 0) in dispatch.survey(session).lanes
    read = rows_read() - before
    assert 0 < read.total() < 500, read


@step
def mark(name):
    trace("marks", name)


def test_one_queues_backlog_keeps_no_other_queue_waiting(workers):
    mark.using(queue="bulk").start_many([("bulk",)] * 30_000)
    workers.start("--threads", 2, "--verbosity", 0, QUEUES={"limited": {"concurrency": 1}})
    reached("marks", 500)  # it is up to speed, and claims ahead
    handles = [mark.using(queue=queue).start(queue) for queue in ("plain", "limited", "limited")]
    for handle in handles:
        handle.result(60)
    assert len(traces("marks")) < 15_000
