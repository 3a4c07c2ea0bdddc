"""What steps do with, and to, the connections that a worker lends them."""

from django.db import connection

from durableflows import atomic_step, step, workflow
from tests.app.models import Row
from tests.support.probes import gate, open_gate, reached, trace


@step
def note_backend():
    connection.ensure_connection()
    trace("backend", connection.connection.info.backend_pid)
    gate("idle")


@atomic_step
def write_or_decline():
    try:
        Row.objects.create(run="a")
    except Exception:
        raise ValueError("Declined.") from None


@workflow
def after_an_idle_spell():
    note_backend()
    write_or_decline()


@step
def rename_connection():
    connection.cursor().execute("SET application_name = 'mine'")


@atomic_step
def name_of_transaction():
    with connection.cursor() as cursor:
        cursor.execute("SHOW application_name")
        return cursor.fetchone()[0]


@workflow
def renaming():
    before = name_of_transaction()
    rename_connection()
    return before, name_of_transaction()


def test_a_lost_connection_is_no_failure_of_a_step_that_hides_the_error(workers, other_connection):
    handle = after_an_idle_spell.start()
    workers.start()
    other_connection.execute("SELECT pg_terminate_backend(%s, 30000)", [int(reached("backend"))])
    open_gate("idle")
    handle.result(30)
    assert Row.objects.count() == 1


def test_a_rescue_can_find_the_transaction_on_a_connection_that_a_step_has_renamed(workers):
    workers.start()
    before, after = renaming.start().result(30)
    assert before.startswith("durableflows ")
    assert after.startswith(before)
