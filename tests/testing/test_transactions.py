"""Steps meet the database as on a worker, whether or not the test holds a transaction."""

import pytest
from django.db import IntegrityError, connection, transaction

from durableflows import Retry, RunFailed, atomic_step, run_ended, step, wait_for_signal, workflow
from tests.app.models import Account, Row, Transfer

once = Retry(attempts=1)
events = []


@pytest.fixture(
    params=[
        pytest.param("db", marks=pytest.mark.django_db),
        pytest.param("transactional_db", marks=pytest.mark.django_db(transaction=True)),
    ],
    autouse=True,
)
def _either_database(request, db):
    events.clear()
    assert connection.in_atomic_block == (request.param == "db")


@atomic_step(isolation="serializable")
def write_with_hook(fail):
    Row.objects.create(run="atomic")
    transaction.on_commit(lambda: events.append(("hook", connection.in_atomic_block)))
    events.append("body")
    if fail:
        raise ValueError("no")


@step(retry=once)
def hooks_in_a_plain_step():
    transaction.on_commit(lambda: events.append("at once"))
    with transaction.atomic(durable=True):
        transaction.on_commit(lambda: events.append("at commit"))
        events.append("inside")
    events.append("after")


@atomic_step
def dangle_atomically():
    Row.objects.create(run="before")
    Transfer.objects.create(account_id=404)


@step(retry=once)
def dangle_plainly():
    Row.objects.create(run="before")
    Transfer.objects.create(account_id=404)


@step(retry=once)
def duplicate():
    Row.objects.create(run="before")
    Account.objects.create(name="same")
    Account.objects.create(name="same")


@atomic_step
def child_row_first():
    Transfer.objects.create(account_id=7)
    Account.objects.create(pk=7, name="late")


@step(retry=once)
def lock_without_a_transaction():
    return len(Account.objects.select_for_update())


@workflow
def calls(name):
    try:
        return globals()[name]()
    except IntegrityError:
        return "refused"


@workflow
def hook_then_more(fail):
    write_with_hook(fail)
    hooks_in_a_plain_step()


@workflow
def waits_for_ever():
    wait_for_signal("never")


def test_hooks_run_when_they_would_on_a_worker(flows):
    flows.run(hook_then_more, False)
    assert events == ["body", ("hook", False), "at once", "inside", "at commit", "after"]


def test_a_failed_atomic_step_drops_its_hooks_and_writes(flows):
    with pytest.raises(RunFailed):
        flows.run(hook_then_more, True)
    assert (events, Row.objects.count()) == (["body"], 0)


@pytest.mark.parametrize(
    ("name", "kept"), [("dangle_atomically", 0), ("dangle_plainly", 1), ("duplicate", 1)]
)
def test_a_database_error_is_the_steps_failure(flows, name, kept):
    assert flows.run(calls, name) == "refused"
    assert (Row.objects.count(), Transfer.objects.count()) == (kept, 0)


def test_foreign_keys_stay_deferred(flows):
    flows.drain()
    flows.run(calls, "child_row_first")
    assert Transfer.objects.get().account.name == "late"


def test_a_lock_outside_a_transaction_fails_as_in_production(flows):
    with pytest.raises(RunFailed, match="outside of a transaction"):
        flows.run(calls, "lock_without_a_transaction")


def test_steering_applies_at_once(flows):
    def note(run, **_):
        events.append(run.status)

    handle = waits_for_ever.start()
    flows.drain()
    run_ended.connect(note)
    handle.terminate()
    run_ended.disconnect(note)
    assert (handle.status(), events) == ("terminated", ["terminated"])
