"""A worker's short cuts around an atomic step behave as the long way does."""

from contextlib import suppress
from dataclasses import replace

import psycopg
import pytest
from django.db import DatabaseError, IntegrityError, connection, transaction

from durableflows import UsageError, workflow
from durableflows.models import Work, WorkflowStep
from durableflows.store import beginning, dispatch, transactions, wire
from durableflows.store.records import Entry
from durableflows.store.sessions import DjangoSession
from durableflows.store.transactions import StepBlock
from durableflows.testing.commits import replaced
from tests.app.models import Row, Transfer

INSERT = f"INSERT INTO {Row._meta.db_table} (run, step) VALUES (%s, 0)"
AWKWARD = "\"it's \\\\ %s $$ \\u0000 é 😀 '); --\""
DONE = Entry(0, "step", "o'clock", "succeeded", AWKWARD, "d", AWKWARD, attempts=1, recorded=False)
DONE.started_at, DONE.ended_at = 1_800_000_000.000125, 1_800_000_000.5


@workflow
def owned(): ...


@pytest.fixture
def driver(transactional_db):
    connection.ensure_connection()
    beginning.spare_a_round_trip(connection.connection)
    assert connection.connection.cursor_factory is beginning.BeginningCursor
    yield connection.connection
    connection.close()


def claim():
    handle, session = owned.start(), DjangoSession("default")
    (claimed,) = dispatch.claim(session, None, dict.fromkeys(dispatch.survey(session).lanes, 0), 1)
    return handle, claimed


def block():
    return StepBlock(transaction.get_connection())


def commit_first_success(claimed, done=DONE):
    return transactions.commit_first_success(connection, claimed, done, done.outcome, done.ended_at)


def commit_in_general(claimed, done=DONE):
    return transactions.checkpoint_and_commit(connection, claimed.change(entries=[done.as_json()]))


both_commits = pytest.mark.parametrize("commit", [commit_first_success, commit_in_general])


def copy(driver):
    with (
        connection.cursor() as cursor,
        cursor.copy(f"COPY {Row._meta.db_table} (run, step) FROM STDIN") as rows,
    ):
        rows.write_row(("a", 0))


def in_pipeline(driver):
    with driver.pipeline():
        driver.execute(INSERT, ["a"])


def after_a_syntax_error(driver):
    with suppress(DatabaseError):
        connection.cursor().execute("SELEKT")
    Row.objects.create(run="a")


def in_a_savepoint(driver):
    with transaction.atomic():
        Row.objects.create(run="a")


def after_a_locking_iterator(driver):
    list(Row.objects.select_for_update().iterator())
    Row.objects.create(run="a")


def before_a_locking_iterator(driver):
    Row.objects.create(run="a")
    list(Row.objects.select_for_update().iterator())


FIRST_WRITES = [
    lambda driver: Row.objects.create(run="a"),
    lambda driver: connection.cursor().executemany(INSERT, [["a"]]),
    lambda driver: driver.execute(INSERT, ["a"]),
    lambda driver: driver.execute(INSERT.encode(), ["a"]),
    copy,
    in_pipeline,
    after_a_syntax_error,
    in_a_savepoint,
    after_a_locking_iterator,
    before_a_locking_iterator,
]


@pytest.mark.parametrize("write", FIRST_WRITES)
def test_however_a_step_first_writes_it_commits_only_with_the_checkpoint(driver, write):
    _, claimed = claim()

    def step(as_claimed):
        with block():
            write(driver)
            commit_first_success(as_claimed)

    with pytest.raises(DatabaseError) as refused:
        step(replace(claimed, token=claimed.token + 1))
    assert wire.is_claim_lost(refused.value)
    assert (Row.objects.count(), WorkflowStep.objects.count()) == (0, 0)
    step(claimed)
    assert (Row.objects.count(), WorkflowStep.objects.count()) == (1, 1)
    with pytest.raises(IntegrityError) as refused:
        step(claimed)
    assert wire.is_already_recorded(refused.value)
    assert Row.objects.count() == 1


def test_a_step_is_atomic_behind_a_proxy_that_keeps_assignments_to_itself(driver):
    class Proxy:
        def __getattr__(self, name):
            return getattr(driver, name)

    _, claimed = claim()
    proxied = replaced(
        transaction.get_connection(), connection=Proxy(), _set_autocommit=driver.set_autocommit
    )
    with proxied, pytest.raises(DatabaseError), block():
        Row.objects.create(run="a")
        commit_first_success(replace(claimed, token=claimed.token + 1))
    assert not Row.objects.exists()


def test_the_first_statement_gives_its_own_results(driver):
    Row.objects.bulk_create([Row(run="a"), Row(run="b")])
    with transaction.atomic():
        assert Row.objects.update(step=1) == 2
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SELECT '100%' AS first; SELECT 2")
        assert (cursor.description[0].name, cursor.fetchall()) == ("first", [("100%",)])
        assert cursor.nextset()
        assert cursor.fetchall() == [(2,)]


@pytest.mark.parametrize(
    ("attribute", "value", "setting", "shown"),
    [
        ("isolation_level", psycopg.IsolationLevel.SERIALIZABLE, "transaction_isolation", "serializable"),
        ("read_only", True, "transaction_read_only", "on"),
    ],
)
def test_a_transaction_begins_as_the_connection_is_set_up(driver, attribute, value, setting, shown):
    setattr(driver, attribute, value)
    with transaction.atomic():
        assert driver.execute(f"SHOW {setting}").fetchone() == (shown,)


def test_the_block_leaves_the_connection_as_djangos_does(driver):
    def states(atomic):
        def note():
            state = {name: value for name, value in vars(wrapper).items() if name != "run_on_commit"}
            noted.append(state | {"atomic_blocks": len(wrapper.atomic_blocks), "driver": driver.autocommit})

        wrapper, noted = transaction.get_connection(), []
        with atomic():
            note()
            transaction.on_commit(lambda: noted.append("hook"))
        note()
        with suppress(KeyError), atomic():
            transaction.on_commit(lambda: noted.append("undone"))
            raise KeyError
        note()
        return noted

    states(transaction.atomic)  # fills the connection's cached properties
    assert states(block) == states(transaction.atomic)


@both_commits
def test_a_deferred_constraint_takes_the_checkpoint_with_it(driver, commit):
    _, claimed = claim()
    with pytest.raises(IntegrityError), block():
        Transfer.objects.create(account_id=404)
        commit(claimed)
    assert not WorkflowStep.objects.exists()


@both_commits
@pytest.mark.parametrize("statements", [["COMMIT"], ["SELECT 1", "ROLLBACK"], ["COMMIT", "SELECT 1"]])
def test_a_step_that_ends_its_own_transaction_is_not_recorded(driver, commit, statements):
    _, claimed = claim()
    with pytest.raises(UsageError, match="ended its own transaction"), block():
        for statement in statements:
            connection.cursor().execute(statement)
        commit(claimed)
    assert not WorkflowStep.objects.exists()


def start_a_run(driver):
    owned.start()


@pytest.mark.parametrize("write", [*FIRST_WRITES, start_a_run])
@pytest.mark.parametrize("goes_on", [False, True])
def test_a_step_that_commits_is_found_out_however_it_began(driver, write, goes_on):
    _, claimed = claim()
    with pytest.raises(UsageError, match="ended its own transaction"), block():
        write(driver)
        connection.cursor().execute("COMMIT")
        if goes_on:
            write(driver)
        commit_first_success(claimed)
    assert not WorkflowStep.objects.exists()


def test_what_one_step_did_or_heard_is_not_held_against_the_next(driver):
    handle, cancelled = claim()
    _, claimed = claim()
    handle.cancel("stop")
    with block():
        assert commit_first_success(cancelled)["cancel"] == "stop"
    with pytest.raises(UsageError), block():
        Row.objects.create(run="a")
        driver.commit()
        commit_first_success(claimed)
    with block():
        assert commit_first_success(claimed) == {}


@both_commits
@pytest.mark.parametrize("done", [DONE, replace(DONE, arguments=None, digest=None)])
@pytest.mark.parametrize(
    ("steer", "answer"),
    [
        (lambda handle: None, {}),
        (lambda handle: handle.cancel("It's 100% é"), {"cancel": "It's 100% é", "stop": False}),
        (lambda handle: handle.pause(), {"cancel": None, "stop": True}),
        (
            lambda handle: DjangoSession("default").call(
                "send", {"to": str(handle.id), "kind": "cancel", "name": "not delivered"}
            ),
            {"cancel": "not delivered", "stop": False},
        ),
    ],
)
def test_either_commit_stores_the_same_entry_and_hears_the_same_steering(driver, commit, done, steer, answer):
    handle, claimed = claim()
    steer(handle)
    warnings = []
    driver.add_notice_handler(lambda notice: notice.severity == "WARNING" and warnings.append(notice))
    with block():
        heard = commit(claimed, done)  # with no query before it
    assert {name: value for name, value in heard.items() if name != "children"} == answer
    entry = WorkflowStep.objects.get()
    names = ("position", "kind", "name", "status", "arguments", "digest", "outcome", "attempts", "setbacks")
    assert [getattr(entry, name) for name in names] == [getattr(done, name) for name in names]
    assert (entry.started_at.timestamp(), entry.ended_at.timestamp()) == (done.started_at, done.ended_at)
    assert warnings == []


def test_steering_is_heard_on_a_connection_that_mutes_notices(driver):
    handle, claimed = claim()
    handle.cancel("stop")
    driver.execute("SET client_min_messages = error")
    with block():
        assert commit_first_success(claimed)["cancel"] == "stop"


def test_the_checkpoint_holds_the_fence_until_it_commits(driver, other_connection):
    _, claimed = claim()
    with transaction.atomic():
        driver.execute(transactions.first_success_statement(driver.pgconn, claimed, DONE, "1", 1))
        with pytest.raises(psycopg.errors.LockNotAvailable):
            other_connection.execute(f"SELECT FROM {Work._meta.db_table} FOR NO KEY UPDATE NOWAIT")
