import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import IntegrityError, connection, transaction
from django.views.decorators.debug import sensitive_variables

from durableflows import (
    Cancelled,
    InvalidValue,
    Refused,
    Retry,
    RetryAfter,
    Saga,
    StepTimeout,
    UnsupportedValue,
    UsageError,
    atomic_step,
    current_run,
    current_step,
    get_handle,
    heartbeat,
    sleep,
    step,
    workflow,
)
from tests.app.models import Account, Row, Transfer
from tests.engine.kit import (
    Declined,
    blocked_by,
    decline,
    echo,
    failure,
    mend,
    receiver,
    sql,
    started,
    write,
    written,
)

seen = []


@pytest.fixture(autouse=True)
def _forget():
    seen.clear()


@step
def flaky(succeeds_on):
    seen.append(current_step())
    if current_step().attempt < succeeds_on:
        raise ConnectionError(f"attempt {current_step().attempt}")
    return current_step().attempt


@step
def plain(action):
    return ACTIONS[action]()


@atomic_step
def atomically(action):
    Row.objects.create(run=action)
    return ACTIONS[action]()


def swallow_integrity_error():
    Account.objects.create(name="a")
    with suppress(IntegrityError):
        Account.objects.create(name="a")


def swallow_raw_error():
    with suppress(Exception):
        sql("SELECT 1 / 0")


def deadlock_twice():
    seen.append(current_step().attempt)
    if len(seen) <= 2:
        sql("DO $$ BEGIN RAISE deadlock_detected; END $$")


def throttle():
    if current_step().attempt == 1:
        raise RetryAfter(timedelta(hours=1))


def resume_from_heartbeat():
    seen.append(current_step().last_heartbeat)
    for done in range(100):
        heartbeat({"done": done})
    if current_step().attempt == 1:
        raise ConnectionError


def cancel_and_beat():
    get_handle(current_step().run_id).cancel("enough")
    heartbeat()
    seen.append("went on")


ACTIONS = {
    "raise": lambda: 1 / 0,
    "swallow integrity error": swallow_integrity_error,
    "swallow raw error": swallow_raw_error,
    "unstorable result": object,
    "deadlock twice": deadlock_twice,
    "always deadlock": lambda: sql("DO $$ BEGIN RAISE deadlock_detected; END $$"),
    "dangling key": lambda: Transfer.objects.create(account_id=-1).pk,
    "failing hook": lambda: transaction.on_commit(lambda: 1 / 0),
    "close": lambda: connection.close(),
    "isolation": lambda: sql("SHOW transaction_isolation"),
    "throttle": throttle,
    "resume": resume_from_heartbeat,
    "cancel and beat": cancel_and_beat,
    "sleep": lambda: sleep(1),
    "start": lambda: receiver.start().id,
    "nested": lambda: (write("nested"), current_run().id),
    "exit": lambda: exit(3),
}


@atomic_step
def deposit(account, amount):
    account.balance += amount
    account.save()
    return account


@step
def raise_text(text):
    raise ValueError(text)


@step
async def fetch(seconds):
    heartbeat("fetching")
    await asyncio.sleep(seconds)
    return await Row.objects.acount(), current_step().attempt


def test_a_step_gets_three_attempts_under_one_idempotency_key(flows):
    handle = started(flows, lambda: (flaky(3), flaky(1), flaky(9)))
    assert "again" in handle.reason()
    flows.advance(60)
    assert str(failure(handle)) == "attempt 3"
    assert [info.attempt for info in seen] == [1, 2, 3, 1, 1, 2, 3]
    assert len({info.idempotency_key for info in seen}) == 3
    assert {info.run_id for info in seen} == {handle.id}
    assert [str(error) for error in handle.history()[0].attempt_errors] == ["attempt 1", "attempt 2"]


@pytest.mark.parametrize("queue", [None, "elsewhere"])
def test_backoff_grows_to_its_limit_wherever_the_step_runs(flows, queue):
    retry = Retry(attempts=None, initial=100, backoff=3, max_delay=500, jitter=0)
    handle = started(flows, lambda: flaky.using(retry=retry, queue=queue)(4))
    for wait, attempts in [(90, 1), (20, 2), (280, 2), (20, 3), (480, 3), (20, 4)]:
        flows.advance(wait)
        assert len(seen) == attempts
    assert handle.result() == 4
    assert {(info.run_id, info.queue) for info in seen} == {(handle.id, queue or "default")}


@pytest.mark.parametrize("queue", [None, "elsewhere"])
@pytest.mark.parametrize("options", [{"retry": Retry(never=OSError)}, {"at_most_once": True}])
def test_never_and_at_most_once_allow_one_attempt(flows, options, queue):
    assert type(failure(started(flows, lambda: flaky.using(queue=queue, **options)(2)))) is ConnectionError


def test_retry_after_sets_the_next_wait(flows):
    handle = started(flows, lambda: plain("throttle"))
    flows.advance(3500)
    assert handle.status() == "waiting"
    flows.advance(200)
    assert handle.result() is None


def test_an_error_with_its_own_constructor_takes_the_same_branch_on_replay(flows):
    def body():
        try:
            decline("stolen")
        except Declined as error:
            write(error.code)
            sleep(1)
            return error.code

    handle = started(flows, body)
    flows.advance(1)
    assert (handle.result(), written(), handle.history()[0].attempts) == ("stolen", ["stolen"], 1)


def test_values_are_the_same_at_first_and_on_replay(flows):
    noon = datetime(2030, 1, 1, 12, tzinfo=ZoneInfo("Europe/Madrid"))
    value = [
        Decimal("1.10"),
        noon,
        (1, 2),
        {2: "b", 1: "a"},
        2**64,
        "\0\ud800",
        float("nan"),
        b"\xff",
        {UTC.dst(None)},
    ]

    def body(given):
        at_first = echo(repr(echo(given)))
        sleep(1)
        return at_first, given

    handle = started(flows, body, value, key="odd values")
    flows.advance(1)
    assert repr(handle.result()) == repr((repr(value), value))


def test_odd_text_in_errors_and_reasons_never_sticks_a_run(flows):
    failed = started(flows, lambda: raise_text.using(retry=Retry(1))("a\0\ud800"))
    assert str(failure(failed)) == "a\0\ud800"
    assert "KeyError" in blocked_by(started(flows, lambda: {}["\0\ud800"]))
    waiting = receiver.start()
    waiting.cancel("a\0\ud800")
    flows.drain()
    assert waiting.status() == "cancelled"


@step(retry=Retry(1))
@sensitive_variables("pin")
def leak(pin):
    raise ValueError(f"The PIN {pin} is wrong.")


def test_a_secret_in_an_errors_text_stays_out_of_the_log_and_the_reason(flows, caplog):
    def body(pin):
        with Saga() as saga:
            saga.on_failure(leak, pin)
            leak(pin)

    reason = started(flows, body, "hunter-4711").reason()
    assert "is wrong" in reason and "is wrong" in caplog.text
    assert "hunter-4711" not in reason + caplog.text


def test_a_step_cannot_change_the_workflows_copy_of_its_arguments(flows):
    def body():
        items = [1]
        echo(items).append(2)
        return items

    assert started(flows, body).result() == [1]


@pytest.mark.parametrize(
    ("action", "error", "text"),
    [
        ("raise", ZeroDivisionError, "division"),
        ("swallow integrity error", UsageError, "caught a database error"),
        ("swallow raw error", UsageError, "caught a database error"),
        ("unstorable result", UnsupportedValue, "result"),
        ("sleep", UsageError, "Split the step in two"),
        ("exit", RuntimeError, "SystemExit"),
    ],
)
def test_a_failed_atomic_step_has_one_attempt_and_writes_nothing(flows, action, error, text):
    cause = failure(started(flows, atomically, action))
    assert isinstance(cause, error)
    assert text in str(cause)
    assert written() == []


def test_what_only_a_real_commit_shows(transactional_db, flows):
    assert isinstance(failure(started(flows, atomically, "dangling key")), IntegrityError)
    assert "closed its database connection" in str(failure(started(flows, atomically, "close")))
    assert started(flows, atomically, "failing hook").result() is None
    assert written() == ["failing hook"]
    assert started(flows, atomically.using(isolation="SERIALIZABLE"), "isolation").result() == "serializable"


def test_deadlocks_use_up_no_attempt_and_in_the_end_block_the_run(flows):
    handle = started(flows, atomically, "deadlock twice")
    flows.advance(1)
    assert (handle.result(), seen, written()) == (None, [1, 1, 1], ["deadlock twice"])
    handle = started(flows, atomically, "always deadlock")
    flows.advance(600)
    assert "database trouble" in blocked_by(handle)


def test_a_step_gets_a_fresh_row_and_a_workflow_only_its_key(flows):
    account = Account.objects.create(name="a")
    Account.objects.update(balance=10)
    handle = started(flows, lambda row: (row.pk, deposit(deposit(row, 1), 2)), account)
    assert handle.result() == (account.pk, account)
    assert handle.result()[1].balance == 13
    assert "Pass it to a step" in blocked_by(started(flows, lambda row: row.balance, account))


@pytest.mark.parametrize("lock", [True, False])
def test_an_atomic_step_locks_the_rows_that_it_is_given(flows, lock):
    account, statements = Account.objects.create(name="a"), []
    with connection.execute_wrapper(lambda run, text, *rest: statements.append(text) or run(text, *rest)):
        started(flows, lambda row: deposit.using(lock=lock)(row, 1), account)
    (load,) = [text for text in statements if text.startswith('SELECT "app_account"')]
    assert ("FOR NO KEY UPDATE" in load) is lock


def test_a_deleted_row_is_not_retried(flows):
    task = echo.start(Account.objects.create(name="a"))
    Account.objects.all().delete()
    flows.drain()
    assert isinstance(failure(task), Account.DoesNotExist)


def test_unrecorded_arguments_are_neither_stored_nor_compared(flows):
    secrets = iter(range(100))
    handle = started(flows, lambda: (flaky.using(record_args=False)(-next(secrets)), sleep(1)))
    flows.advance(1)
    assert (handle.result(), handle.history()[0].args) == ((1, None), None)


@step(record_args=False, queue="vault")
def keep_quiet(card):
    if not Account.objects.filter(name="mended").exists():
        raise Declined("closed")
    return len(card)


def test_a_step_in_its_own_run_keeps_unrecorded_arguments_only_while_a_retry_could_need_them(flows):
    handles = [started(flows, lambda: keep_quiet("4242-4242")), keep_quiet.start("4242-4242")]
    flows.drain()
    mend()
    for handle in handles:
        handle.retry()
    sql("SELECT enqueue_workflow(%s, %s)", keep_quiet.name, '["4242-4242"]')
    flows.drain()
    assert [handle.result() for handle in handles] == [9, 9]
    for table in ("workflowrun", "workflowstep", "failedattempt"):
        assert sql(f"SELECT count(*) FROM durableflows_{table} t WHERE t::text LIKE %s", "%4242-4242%") == 0
    with pytest.raises(Refused, match="arguments are gone"):
        handles[1].fork(0)


def test_the_next_attempt_resumes_from_the_last_heartbeat(flows):
    handle = started(flows, plain, "resume")
    assert handle.progress().last_heartbeat == {"done": 99}
    flows.advance(5)
    assert (seen, handle.progress().steps_done) == ([None, {"done": 99}], 1)


def test_a_heartbeat_raises_once_the_run_is_cancelled(flows):
    handle = started(flows, lambda: (plain("cancel and beat"), write("next")))
    assert isinstance(failure(handle), Cancelled)
    assert (handle.status(), written()) == ("cancelled", [])
    assert seen == []


def test_an_async_step_may_use_the_orm_and_heartbeats_and_is_stopped_at_its_timeout(flows):
    assert started(flows, fetch, 0).result() == (0, 1)
    assert isinstance(failure(started(flows, fetch.using(timeout=0.05, retry=Retry(1)), 60)), StepTimeout)


def test_a_run_started_in_a_step_is_independent(flows):
    assert get_handle(started(flows, plain, "start").result()).status() == "waiting"


def test_a_step_inside_a_step_is_a_plain_call(flows):
    handle = started(flows, plain, "nested")
    assert (handle.result(), len(handle.history())) == (("nested", handle.id), 1)


def test_outside_a_workflow_a_step_is_a_function_or_a_background_task(flows):
    assert flaky(1) == 1
    with pytest.raises(ZeroDivisionError):
        atomically("raise")
    tasks = write.start("later"), flaky.using(retry=Retry(5)).start(5), decline.start()
    assert written() == []
    flows.advance(60)
    assert (tasks[0].result(), tasks[1].result(), failure(tasks[2]).code) == ("later", 5, "no funds")


def test_a_step_call_honours_run_after(flows):
    handle = started(flows, lambda: write.using(run_after=60)("late"))
    assert written() == []
    flows.advance(61)
    assert handle.result() == "late"


def test_misuse_says_what_to_do_instead():
    with pytest.raises(UsageError, match=r"receiver\.start"):
        receiver()
    with pytest.raises(UsageError, match="only inside a @workflow"):
        sleep(1)
    with pytest.raises(UsageError, match="only inside a step"):
        heartbeat()
    with pytest.raises(InvalidValue, match="Did you mean 'timeout'"):
        echo.using(timeuot=1)
    with pytest.raises(InvalidValue, match=r"Retry\(attempts=5\)"):
        step(retry=5)
    with pytest.raises(InvalidValue, match="never tried again"):
        step(at_most_once=True, retry=Retry())
    with pytest.raises(ImproperlyConfigured, match="Two functions are named"):
        workflow(name=receiver.name)(lambda: None)
    with pytest.raises(ImproperlyConfigured, match="plain def"):
        atomic_step(name="async")(fetch.function)
