"""A debounced start, once the run before it has begun."""

import pytest
from django.db import transaction

from durableflows import KeyConflict, get_handle, step, wait_for_signal, workflow
from tests.support.probes import gate, open_gate, reached, trace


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
