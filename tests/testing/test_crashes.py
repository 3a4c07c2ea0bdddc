import pytest
from django.core import mail
from django.db import transaction

from durableflows import (
    NonRetryableError,
    RunFailed,
    Saga,
    atomic_step,
    sleep,
    step,
    wait_for_signal,
    workflow,
)
from durableflows.models import WorkflowRun
from tests.app.models import Row


@step
def write_plainly(number):
    Row.objects.create(run="plain", step=number)


@atomic_step
def write_atomically(number):
    Row.objects.create(run="atomic", step=number)


@atomic_step
def mail_on_commit(number):
    transaction.on_commit(lambda: mail.send_mail("Hello", "", None, ["to@example.com"]))


@step
def refuse():
    raise NonRetryableError("no")


@workflow
def writes_once(name):
    globals()[name](1)


@workflow
def busy():
    with Saga() as saga:
        saga.on_failure(write_atomically, -1)
        write_atomically(wait_for_signal("go"))
        sleep(3600)
        write_atomically.map([2, 3])
        refuse()


def one_row_from(name):
    def scenario(flows):
        flows.run(writes_once, name)
        assert Row.objects.count() == 1

    return scenario


def test_it_catches_a_plain_step_that_doubles_a_write(flows):
    with pytest.raises(AssertionError) as failure:
        flows.crash_at_every_step(one_row_from("write_plainly"))
    assert f"a crash before the checkpoint of step {write_plainly.name} (position 0)" in str(failure.value)
    assert "assert 2 == 1" in str(failure.value)
    assert "write_plainly(number=1) succeeded" in str(failure.value)
    assert not Row.objects.exists()


@pytest.mark.parametrize(
    "_database",
    [
        pytest.param(0, marks=pytest.mark.django_db),
        pytest.param(1, marks=pytest.mark.django_db(transaction=True)),
    ],
)
def test_it_passes_once_the_step_is_atomic(flows, _database):
    assert flows.crash_at_every_step(one_row_from("write_atomically")) == 4  # the step's and the ending's
    assert not WorkflowRun.objects.exists()


def test_a_crash_after_a_commit_loses_its_hooks(flows):
    def scenario():
        flows.run(writes_once, "mail_on_commit")
        assert len(mail.outbox) == 1

    with pytest.raises(AssertionError, match="a crash after the checkpoint of step"):
        flows.crash_at_every_step(scenario)


def test_signals_timers_children_and_sagas_survive_every_crash(flows):
    def scenario():
        handle = busy.using(key="the same each time").start()
        flows.drain()
        handle.signal("go", 1)
        flows.advance(3600)
        with pytest.raises(RunFailed):
            handle.result()
        assert sorted(Row.objects.values_list("step", flat=True)) == [-1, 1, 2, 3]

    before = flows.now()
    assert flows.crash_at_every_step(scenario) >= 20
    assert (flows.now() - before).total_seconds() < 3600


def test_mocks_start_afresh_in_each_rerun(flows):
    mock, counts = flows.mock(write_plainly, side_effect=[ConnectionError, None, None]), set()

    def scenario():
        flows.run(writes_once, "write_plainly")
        counts.add(mock.call_count)

    flows.crash_at_every_step(scenario)
    assert counts == {2, 3}


def test_a_scenario_that_fails_anyway_or_runs_nothing_says_so(flows):
    with pytest.raises(AssertionError, match="failed with no crash: ZeroDivisionError"):
        flows.crash_at_every_step(lambda: 1 / 0)
    with pytest.raises(AssertionError, match="reached no checkpoint"):
        flows.crash_at_every_step(lambda: None)
