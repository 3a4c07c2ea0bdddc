"""Middleware, Django's signals, routers and a second database."""

from contextlib import contextmanager
from contextvars import ContextVar

import pytest
from django.db import transaction

from durableflows import (
    InvalidValue,
    RunNotFound,
    UsageError,
    atomic_step,
    gather,
    get_handle,
    run_blocked,
    run_ended,
    step,
    step_failed,
    wait_for_signal,
    workflow,
)
from durableflows.models import WorkflowRun
from durableflows.testing import Flows
from tests.app.models import Account, Row
from tests.engine.kit import decline, echo, failure, receiver, started, write, written

TENANT = ContextVar("tenant", default=None)
both_databases = pytest.mark.django_db(databases=["default", "shard"])


class Tenants:
    def capture(self):
        return {"tenant": TENANT.get()}

    @contextmanager
    def around(self, context, info):
        entered = TENANT.set(context.get("tenant"))
        try:
            yield
        finally:
            TENANT.reset(entered)


class Swallowing:
    @contextmanager
    def around(self, context, info):
        try:
            yield
        except Exception:
            return


class ReadsFromReplica:
    def db_for_read(self, model, **hints):
        return "shard"


@step
def tenant():
    return TENANT.get()


@step
def start_task():
    return tenant.start().id


@workflow
def tenant_of_child():
    return tenant()


@atomic_step
def write_to_default():
    Row.objects.using("default").count()
    Row.objects.using("default").create()


@step
def count_rows():
    return Row.objects.count()


@pytest.fixture
def heard():
    events = []

    def note(signal, run, sender, **details):
        events.append((signal, run.status, details))
        Row.objects.count()
        raise RuntimeError("a receiver's bug")

    for signal in (run_ended, run_blocked, step_failed):
        signal.connect(note)
    yield events
    for signal in (run_ended, run_blocked, step_failed):
        signal.disconnect(note)


def test_captured_context_reaches_steps_children_and_runs_that_steps_start(flows, settings):
    def body():
        return tenant(), tenant_of_child(), gather([tenant.start()])[0], get_handle(start_task()).result()

    settings.DURABLEFLOWS = {"MIDDLEWARE": [f"{__name__}.Tenants"]}
    with Tenants().around({"tenant": "acme"}, None):
        handle = started(flows, body)
    assert handle.result() == ("acme",) * 4
    assert started(flows, body).result() == (None,) * 4


def test_middleware_cannot_turn_a_failure_into_a_success(flows, settings):
    settings.DURABLEFLOWS = {"MIDDLEWARE": [f"{__name__}.Swallowing"]}
    assert "must re-raise" in str(failure(started(flows, decline)))


def test_django_signals_tell_of_failed_steps_endings_and_blocks(flows, heard):
    error = failure(started(flows, decline))
    started(flows, lambda: 1 / 0).terminate()
    flows.drain()
    assert [event[:2] for event in heard] == [
        (step_failed, "running"),
        (run_ended, "failed"),
        (run_blocked, "blocked"),
        (run_ended, "terminated"),
    ]
    details = heard[0][2]
    assert str(details.pop("error")) == str(error)
    assert details == {"step": decline.name, "attempt": 1, "will_retry": False}


@both_databases
def test_a_step_reads_the_primary_whatever_the_router_says(flows, settings):
    settings.DATABASE_ROUTERS = [ReadsFromReplica()]
    assert started(flows, lambda: (write("a"), count_rows())).result() == ("a", 1)


@both_databases
def test_a_run_lives_in_the_database_of_its_row():
    def body(row):
        child = receiver.start()
        child.signal("go", row)
        return write(wait_for_signal("text")), echo(child.result())

    account = Account.objects.using("shard").create(name="far")
    with Flows("shard") as flows:
        handle = started(flows, body, account, key="far")
        with pytest.raises(RunNotFound):
            get_handle("far")
        get_handle("far", database="shard").signal("text", "there")
        flows.drain()
        assert handle.result()[1].name == "far"
        assert (written("shard"), written(), WorkflowRun.objects.count()) == (["there"], [], 0)
        fork = handle.fork("echo")
        flows.drain()
        assert fork.result() == handle.result()
        handle.delete()


@both_databases
def test_nothing_crosses_between_databases_unnoticed():
    with Flows("shard") as flows, transaction.atomic():
        error = failure(started(flows, write_to_default, database="shard"))
    assert isinstance(error, UsageError)
    assert ("wrote to database 'default'" in str(error), written()) == (True, [])
    with pytest.raises(InvalidValue, match="is in database 'default'"):
        echo.using(database="shard").start(Account.objects.create(name="near"))
    with transaction.atomic("shard"):
        receiver.using(database="shard", key="gone").start()
        transaction.set_rollback(True, "shard")
    assert not WorkflowRun.objects.using("shard").filter(key="gone").exists()
