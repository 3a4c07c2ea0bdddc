"""A debounced start, once the run before it has begun."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.db import connection, transaction

from durableflows import KeyConflict, get_handle, step, wait_for_signal, workflow
from tests.support.probes import gate, open_gate, reached, trace, until

WAITING_FOR_ME = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))"


@step
def held():
    gate("held")


@step
def after():
    trace("after")


@workflow
def reindex():
    held()
    wait_for_signal("go")
    after()


def test_a_start_in_a_long_transaction_does_not_stall_the_run_that_has_begun(workers):
    debounced = reindex.using(key="reindex", debounce=0.01)
    workers.start()
    begun = debounced.start()
    reached("held")
    get_handle("reindex").signal("go")
    with transaction.atomic():
        later = debounced.start()
        open_gate("held")
        assert begun.result(30) is None
    assert later.created and get_handle("reindex") == later


def test_a_key_that_an_open_run_took_without_debounce_is_refused(db):
    reindex.using(key="reindex").start()
    with pytest.raises(KeyConflict, match="without debounce"):
        reindex.using(key="reindex", debounce=60).start()


def test_a_start_that_loses_the_race_with_the_first_claim_keeps_no_lock_on_that_run(other_connection):
    debounced = reindex.using(key="reindex", debounce=60)
    claimed = debounced.start().id
    started, looked = threading.Event(), threading.Event()

    def start_in_a_long_transaction():
        with closing(connection), transaction.atomic():
            later = debounced.start()
            started.set()
            looked.wait(30)
        return later

    with ThreadPoolExecutor(1) as pool:
        with other_connection.transaction():
            other_connection.execute("SELECT FROM durableflows_work FOR NO KEY UPDATE")
            later = pool.submit(start_in_a_long_transaction)
            until(lambda: other_connection.execute(WAITING_FOR_ME).fetchone())
            other_connection.execute("SELECT durableflows_take(NULL, %s, '{}')", [[claimed]])
        assert started.wait(30)
        try:
            for table in ("work", "workflowrun"):
                other_connection.execute(f"SELECT FROM durableflows_{table} FOR UPDATE NOWAIT")
        finally:
            looked.set()
    assert later.result().id != claimed
