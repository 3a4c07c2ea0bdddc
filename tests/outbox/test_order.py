"""Commit order, with real transactions and real workers. SOAK=10000 gives the long form."""

import os
import random
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction

from durableflows import outbox_handler, publish, unhandled_messages
from durableflows.models import OutboxMessage, Work, WorkflowRun
from durableflows.testing import Flows
from tests.app.models import Account
from tests.support.probes import gate, open_gate, reached, trace, traces, until

SOAK = int(os.environ.get("SOAK", "300"))


@outbox_handler("ledger.*")
def record(message):
    if message.topic == "ledger.slow":
        gate("slow")
    trace("ledger", f"{message.key} {message.payload}")


def publish_elsewhere(other, topic, payload, key):
    request = f'{{"topic": "{topic}", "payload": "{payload}", "key": "{key}"}}'
    other.execute("SELECT durableflows_publish(%s::jsonb)", [request])


def test_commit_order_wins_over_insert_order(other_connection, probes):
    with other_connection.transaction():
        publish_elsewhere(other_connection, "ledger.entry", 2, "a")
        publish_elsewhere(other_connection, "ledger.entry", 3, "a")
        publish("ledger.entry", 1, key="a")  # does not wait for the open transaction
    publish("ledger.entry", 4, key="a")
    with Flows() as flows:
        flows.drain()
    assert traces("ledger") == ["a 1", "a 2", "a 3", "a 4"]


def test_a_lower_number_that_commits_last_is_delivered_and_waits_its_turn(workers, other_connection):
    workers.start("--processes", 2)
    with other_connection.transaction():
        other_connection.execute("SET CONSTRAINTS ALL IMMEDIATE")  # as a COMMIT that stalls once numbered
        publish_elsewhere(other_connection, "ledger.entry", 2, "a")
        publish("ledger.slow", 1, key="a")
        reached("slow")
    publish("ledger.entry", 1, key="b")
    assert reached("ledger") == "b 1"
    assert Work.objects.filter(state="held").count() == 1
    open_gate("slow")
    reached("ledger", 3)
    assert traces("ledger") == ["b 1", "a 1", "a 2"]


def test_old_and_new_workers_side_by_side(workers, other_connection):
    """Only the old worker is free to relay, and the publisher does not know the handler either."""
    publish_elsewhere(other_connection, "ledger.entry", 1, "a")
    workers.burst(modules=[])
    assert unhandled_messages().count() == 1
    workers.burst()
    publish_elsewhere(other_connection, "ledger.entry", 2, "a")
    workers.burst(modules=[])
    assert (unhandled_messages().count(), Work.objects.count()) == (0, 1)
    with Flows() as flows:
        flows.drain()
    assert traces("ledger") == ["a 1", "a 2"]


def test_many_keys_in_one_transaction_take_no_locks_and_no_scans(db):
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE durableflows_outboxmessage")
        scans = "SELECT seq_scan FROM pg_stat_xact_user_tables WHERE relname = 'durableflows_outboxmessage'"
        cursor.execute(scans)
        before = cursor.fetchone()
        cursor.execute(
            "SELECT count(durableflows_publish(jsonb_build_object('topic', 't', 'payload', '1', 'key', n))) "
            "FROM generate_series(1, 10000) n"
        )
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
        cursor.execute("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()")
        assert cursor.fetchone()[0] < 50
        cursor.execute(scans)
        assert cursor.fetchone() == before
    keys = OutboxMessage.objects.order_by("sequence").values_list("key", flat=True)
    assert list(keys) == [str(n) for n in range(1, 10001)]


def _publisher(seed, count, accounts):
    """A row lock numbers each key's messages in commit order. Some are rolled back."""
    rng = random.Random(seed)
    try:
        while count:
            with transaction.atomic():
                account = Account.objects.select_for_update().get(pk=rng.choice(accounts))
                account.balance += 1
                account.save()
                publish("ledger.entry", account.balance, key=account.name)
                rolled_back = rng.random() < 0.05
                transaction.set_rollback(rolled_back)
            count -= not rolled_back
    finally:
        connection.close()


@pytest.mark.timeout(120 + SOAK // 10)
def test_nothing_is_lost_or_out_of_order_when_workers_are_killed(workers):
    publishers, kills = 4, max(2, SOAK // 1000)
    rows = Account.objects.bulk_create(Account(name=f"k{n}") for n in range(min(100, SOAK // 30)))
    alive = [workers.start("--threads", 8, LEASE=2) for _ in range(2)]
    publish("ledger.entry", 0, key="warm")
    reached("ledger")
    began = time.monotonic()
    with ThreadPoolExecutor(publishers) as pool:
        accounts = [row.pk for row in rows]
        jobs = [pool.submit(_publisher, n, SOAK // publishers, accounts) for n in range(publishers)]
        for kill in range(1, kills + 1):
            reached("ledger", SOAK * kill // (kills + 1))
            alive.pop(0).kill()
            alive.append(workers.start("--threads", 8, LEASE=2))
        for job in jobs:
            job.result()
    done = WorkflowRun.objects.filter(status="succeeded")
    until(lambda: not Work.objects.exists() and done.count() == SOAK + 1, timeout=60 + SOAK / 50)

    seen = defaultdict(list)
    for key, number in map(str.split, traces("ledger")[1:]):
        if seen[key][-1:] != [int(number)]:  # a repeat may only follow its original
            seen[key].append(int(number))
    assert seen == {
        row.name: list(range(1, row.balance + 1)) for row in Account.objects.filter(balance__gt=0)
    }
    repeats = len(traces("ledger")) - 1 - SOAK
    print(
        f"{SOAK} messages, {len(seen)} keys, {kills} kills, {repeats} repeats, {time.monotonic() - began:.1f} s"
    )
