"""The one call that takes a worker with free threads from a hint to a claim."""

import pytest
from django.db import connection

from durableflows import pause_queue, wait_for_signal, workflow
from durableflows.models import Work
from durableflows.store import dispatch
from durableflows.store.sessions import DjangoSession
from tests.operations.test_health import enlist

SESSION = DjangoSession("default")


@workflow
def known():
    wait_for_signal("go")


@workflow
def unknown():
    wait_for_signal("go")


@pytest.fixture
def look(db):
    worker = enlist(["default", "limited", "paused"], [known.name])

    def look(limit=5, must_survey=False):
        claims, seen = dispatch.claim_at_once(
            SESSION, str(worker.pk), limit, lambda ended: None, must_survey=must_survey
        )
        return [claim.run for claim in claims], seen

    return look


def test_it_takes_the_oldest_runs_of_the_one_lane_that_it_serves(look):
    unknown.start()
    known.using(queue="elsewhere").start()
    runs = [str(handle.id) for handle in known.start_many([()] * 3)]
    assert look(2) == (runs[:2], None)
    claimed, seen = look(2, must_survey=True)
    assert (claimed, len(seen.lanes)) == (runs[2:], 2)


@pytest.mark.parametrize(
    "options", [[{}, {"priority": 1}], [{"queue": "limited"}], [{"queue": "paused"}], [{"run_after": 60}], []]
)
def test_it_only_surveys_where_there_is_a_choice_or_a_limit_or_nothing_due(look, settings, options):
    settings.DURABLEFLOWS = {"QUEUES": {"limited": {"concurrency": 1}}}
    pause_queue("paused")
    for each in options:
        known.using(**each).start()
    claimed, seen = look()
    assert claimed == []
    assert seen is not None
    assert not Work.objects.filter(state="running").exists()


@pytest.mark.parametrize(("woken", "hints"), [([known], 0), ([known, known], 1), ([known, unknown], 1)])
def test_it_tells_other_workers_only_of_runs_that_it_woke_and_left(
    other_connection, flows, look, woken, hints
):
    handles = [each.start() for each in woken]
    flows.drain()
    for handle in handles:
        handle.signal("go")
    heard = []
    other_connection.add_notify_handler(heard.append)
    other_connection.execute("LISTEN durableflows")
    assert len(look(1)[0]) == 1
    other_connection.execute("SELECT")  # a committed notification arrives ahead of this answer
    assert len(heard) == hints


def test_a_claim_that_finds_nothing_writes_nothing(transactional_db):
    worker = enlist()
    with connection.cursor() as cursor:
        cursor.execute("BEGIN")
        assert dispatch.claim(SESSION, str(worker.pk), {dispatch.Lane("default", known.name, 0): 0}, 1) == []
        cursor.execute("SELECT pg_current_xact_id_if_assigned(); ROLLBACK")
        assert cursor.fetchone() == (None,)


def test_a_worker_whose_lease_is_gone_claims_nothing(db):
    worker = enlist(workflows=[known.name])
    lost = str(worker.pk)
    worker.delete()
    known.start()
    assert dispatch.claim_at_once(SESSION, lost, 1, lambda ended: None, must_survey=False)[0] == []
    with pytest.raises(dispatch.LeaseLost):
        dispatch.claim(SESSION, lost, {dispatch.Lane("default", known.name, 0): 0}, 1)
    assert Work.objects.get().state == "ready"
