"""start() does not use Django's cursor, and must behave as though it did."""

import pytest
from django.db import OperationalError, connection, transaction
from django.db.transaction import TransactionManagementError

from durableflows import UsageError, atomic_step, workflow
from durableflows.models import WorkflowRun
from durableflows.store import wire


@workflow
def nothing(text=""):
    return text


@atomic_step
def start_on_the_shard():
    nothing.using(database="shard").start()


def test_as_a_transactions_first_statement_it_begins_that_transaction(transactional_db, other_connection):
    with transaction.atomic():
        nothing.start("'; COMMIT; -- \\")
        assert other_connection.execute("SELECT count(*) FROM durableflows_workflowrun").fetchone() == (0,)
        transaction.set_rollback(True)
        with pytest.raises(TransactionManagementError):
            nothing.start()
    assert not WorkflowRun.objects.exists()


def test_a_lost_or_interrupted_connection_is_replaced(transactional_db, other_connection, monkeypatch):
    nothing.start()
    other_connection.execute(
        "SELECT pg_terminate_backend(%s, 5000)", [connection.connection.info.backend_pid]
    )
    with pytest.raises(OperationalError):
        nothing.start()
    connection.close_if_unusable_or_obsolete()

    def interrupted(pgconn, statement, timeout):
        pgconn.send_query(b"SELECT 1")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(wire, "exchange", interrupted)
        nothing.start()
    nothing.start()
    assert WorkflowRun.objects.count() == 2


@pytest.mark.django_db(databases=["default", "shard"])
def test_an_atomic_step_cannot_start_a_run_in_another_database(flows):
    handle = start_on_the_shard.start()
    flows.drain()
    assert isinstance(handle.history()[0].error, UsageError)
    assert not WorkflowRun.objects.using("shard").exists()
