"""An old snapshot keeps the index entries of ended runs alive, in front of those that are due."""

from django.db import transaction

from durableflows import workflow
from durableflows.store import dispatch
from durableflows.store.sessions import DjangoSession
from durableflows.worker import lanes
from tests.engine.kit import sql

CHURN = 1000
ENTRIES_READ = "SELECT pg_stat_get_xact_tuples_returned('durableflows_work_ready'::regclass)"


@workflow
def churned(): ...


def test_a_claim_starts_behind_the_dead_entries(other_connection, monkeypatch):
    monkeypatch.setattr(lanes, "LOOK_BACK", 0)
    session, known = DjangoSession("default"), lanes.Lanes(None)

    def claim(cursors, limit):
        with transaction.atomic():
            before = sql(ENTRIES_READ)
            claims = dispatch.claim(session, None, cursors, limit)
            return claims, sql(ENTRIES_READ) - before

    with other_connection.transaction():
        other_connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        other_connection.execute("SELECT FROM durableflows_work")
        churned.start_many([()] * CHURN)
        known.note_survey(dispatch.survey(session))
        from_the_start = dict(known.cursors)
        claims, _ = claim(known.cursors, CHURN)
        session.call("write", [each.change(ending={"status": "succeeded"}) for each in claims])
        churned.start()
        known.note_claims(claim(known.cursors, 1)[0])

        due = churned.start()
        (claimed,), entries = claim(known.cursors, 1)
        assert (claimed.run, entries < 10) == (str(due.id), True)
        assert claim(from_the_start, 1)[1] >= CHURN  # so the dead entries are really there
