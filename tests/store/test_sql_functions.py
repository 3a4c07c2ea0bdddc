"""enqueue_workflow and signal_workflow, as a trigger or another language calls them."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from django.db import DatabaseError, transaction

from durableflows import (
    InvalidArguments,
    KeyConflict,
    WorkflowSignal,
    condition,
    current_run,
    get_handle,
    on_signal,
    sleep,
    wait_for_signal,
    workflow,
)
from durableflows.models import WorkflowRun
from durableflows.store import dispatch
from durableflows.store.sessions import DjangoSession
from tests.app.models import Account
from tests.engine.kit import failure, receiver, sql, write


@dataclass
class Line:
    sku: UUID
    at: datetime


@workflow(name="sql.bill", queue="billing", timeout=60)
def bill(account: Account, amount: Decimal, line: Line | None = None, wait: int = 0):
    sleep(wait)
    return account, amount, line, current_run().queue


@workflow(name="sql.total")
def total(*amounts: int):
    return sum(amounts)


@workflow(name="sql.typed")
def typed():
    got = []

    def note(amount: Decimal):
        got.append(amount)

    on_signal("note", note)
    condition(lambda: got)
    return got, wait_for_signal(WorkflowSignal("when", datetime))


@pytest.fixture
def account(db):
    return Account.objects.create(pk=7, name="a")


def enqueue(arguments):
    return get_handle(sql(f"SELECT enqueue_workflow({arguments})"))


def sqlstate(call):
    with pytest.raises(DatabaseError) as raised, transaction.atomic():
        sql(f"SELECT {call}")
    return raised.value.__cause__.sqlstate, str(raised.value)


def test_a_trigger_starts_a_run_on_the_declared_queue(flows):
    sql("""
        CREATE SCHEMA elsewhere;
        CREATE FUNCTION bill_account() RETURNS trigger LANGUAGE plpgsql SET search_path = elsewhere AS $$
        BEGIN
            PERFORM public.enqueue_workflow('sql.bill', jsonb_build_object('account', NEW.id, 'amount', 1.10),
                key => 'account-' || NEW.name);
            RETURN NULL;
        END $$;
        CREATE TRIGGER bill AFTER INSERT ON app_account FOR EACH ROW EXECUTE FUNCTION bill_account()""")
    account = Account.objects.create(name="a")
    flows.drain()
    assert repr(get_handle("account-a").result()) == repr((account, Decimal("1.10"), None, "billing"))
    assert WorkflowRun.objects.get().subjects == [f"app.account:{account.pk}"]


def test_an_array_is_positional_and_options_override_the_declared_ones(flows, account):
    line = f'{{"sku": "{UUID(int=1)}", "at": "2030-01-01T00:00:00Z"}}'
    handle = enqueue(f"""'sql.bill', '[7, "2", {line}, 100]', queue => 'q', timeout => '1 hour', priority => 3,
        run_after => now() + '1 min', tags => '{{"a": "b"}}'""")
    flows.advance(150)
    assert handle.status() == "waiting"
    flows.advance(20)
    assert handle.result() == (account, 2, Line(UUID(int=1), datetime(2030, 1, 1, tzinfo=UTC)), "q")


@pytest.mark.parametrize("first_claim_is_lost", [False, True])
def test_the_declared_timeout_applies(flows, account, first_claim_is_lost):
    handle = enqueue("""'sql.bill', '[7, 1, null, 100]', queue => 'billing'""")
    if first_claim_is_lost:
        session = DjangoSession("default")
        (claim,) = dispatch.claim(session, None, {dispatch.Lane("billing", "sql.bill", 0): 0}, 1)
        session.call("write", [claim.handed_back()])
    flows.advance(70)
    assert "timeout of 60 s" in str(failure(handle))


def test_a_step_can_be_enqueued_and_an_unknown_name_stays_queued(flows):
    task, unknown = enqueue(f"""'{write.name}', '["a"]'"""), enqueue("'sql.next_release'")
    flows.drain()
    assert (task.result(), unknown.status()) == ("a", "queued")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ('{"account": 7, "amount": "lots"}', "amount"),
        ('{"account": 7}', "amount"),
        ('{"account": 7, "amount": 1, "amuont": 1}', "amuont"),
        ('[7, 1, {"sku": "x", "at": "2030-01-01"}]', "line.sku"),
    ],
)
def test_a_misfit_fails_the_run_and_names_the_argument(flows, arguments, named):
    handle = enqueue(f"'sql.bill', '{arguments}'")
    flows.drain()
    assert isinstance(failure(handle), InvalidArguments)
    assert named in str(failure(handle))


@pytest.mark.parametrize("python_first", [True, False])
@pytest.mark.parametrize(
    ("call", "start"),
    [
        (
            """'sql.bill', '{"amount": "1.5", "account": 7}'""",
            lambda row: bill.using(key="k").start(row, Decimal("1.5")),
        ),
        ("""'sql.bill', '[7, "1.5"]'""", lambda row: bill.using(key="k").start(row, amount=Decimal("1.5"))),
        ("'sql.total', '[1, 2]'", lambda row: total.using(key="k").start(1, 2)),
        ("'sql.total'", lambda row: total.using(key="k").start()),
    ],
)
def test_a_key_is_shared_by_python_and_sql(account, call, start, python_first):
    starts = [lambda: enqueue(f"{call}, key => 'k'"), lambda: start(account)]
    assert starts[python_first]() == starts[not python_first]()


def test_a_key_with_other_arguments_is_a_conflict_on_both_sides(db):
    handle = enqueue("'sql.total', '[1]', key => 'k'")
    with pytest.raises(KeyConflict):
        total.using(key="k").start(2)
    assert sqlstate("enqueue_workflow('sql.total', '[2]', key => 'k')")[0] == "DF002"
    assert enqueue("'sql.total', '[2]', key => 'k', if_exists => 'reuse'") == handle


def test_signals_are_held_deduplicated_converted_and_turned_away_if_unfit(flows):
    held = "SELECT signal_workflow('k', 'note', '1.10', dedupe => 'a', hold => '1 hour')"
    assert (sql(held), sql(held)) == (True, False)
    flows.drain()
    handle = enqueue("'sql.typed', key => 'k'")
    assert sql(held) is False
    sql("SELECT signal_workflow('k', 'when', '\"never\"')")
    sql("SELECT signal_workflow(%s::uuid, 'when', '\"2030-01-01T00:00:00Z\"')", handle.id)
    flows.drain()
    assert handle.result() == ([Decimal("1.10")], datetime(2030, 1, 1, tzinfo=UTC))
    assert sqlstate("signal_workflow('k', 'note')")[0] == "DF004"
    assert sqlstate("signal_workflow('nobody', 'note')")[0] == "DF003"


def test_a_held_signal_that_the_first_claim_found_locked_arrives_soon(other_connection, flows):
    sql("SELECT signal_workflow('k', 'go', '1', hold => '1 day')")
    flows.drain()
    with other_connection.transaction():
        other_connection.execute("SELECT FROM durableflows_inboxitem FOR UPDATE")
        handle = receiver.using(key="k").start()
        flows.drain()
    flows.advance(60)
    assert handle.result() == 1


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("enqueue_workflow(NULL)", "workflow"),
        ("enqueue_workflow('a', '7')", "args"),
        ("enqueue_workflow('a', key => '')", "key"),
        ("enqueue_workflow('a', priority => 101)", "priority"),
        ("enqueue_workflow('a', run_after => 'infinity')", "run_after"),
        ("enqueue_workflow('a', timeout => '0')", "timeout"),
        ("enqueue_workflow('a', tags => '[1]')", "tags"),
        ("""enqueue_workflow('a', tags => '{"a": ""}')""", "tags"),
        ("enqueue_workflow('a', key => 'k', if_exists => 'replace')", "if_exists"),
        ("enqueue_workflow('a', if_exists => 'reuse')", "if_exists"),
        ("signal_workflow('k', '')", "name"),
        ("signal_workflow('k', 'a', hold => '-1 s')", "hold"),
    ],
)
def test_a_bad_parameter_is_named(db, call, named):
    state, message = sqlstate(call)
    assert (state, message.split()[0]) == ("22023", named)
