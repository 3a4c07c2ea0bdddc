from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from durableflows import RunNotFound
from durableflows.models import WorkflowRun
from durableflows.operations import search
from durableflows.operations.search import find_handle, find_runs
from tests.operations.flows import approval, pay


def found(**filters):
    return [run.key for run in find_runs("default", **filters)]


@pytest.mark.parametrize("few", [2000, 0])
def test_text_finds_keys_ids_and_tags_however_it_is_typed(db, monkeypatch, few):
    monkeypatch.setattr(search, "FEW_MATCHES", few)
    order = approval.using(key="Order-4711", tags={"Tenant": 'Acme "Ltd"'}).start()
    approval.using(key="order-14711", tags={"tenant": "other"}).start()
    approval.using(key="refund:4711").start()
    approval.start()

    for text in (
        "order-4711",
        " ORDER-4711\r\n",
        f" {order.id}".upper(),
        'acme "ltd"',
        'tenant = ACME "LTD"',
    ):
        assert found(text=text) == ["Order-4711"], text
    assert found(text="4711") == ["refund:4711", "Order-4711"]
    for text in ("711", "%", "_", "tenant", "=", "\0", "\ud800", "x" * 5000, "'; --"):
        assert found(text=text) == [], text
    assert len(found(text="  ")) == 4


def test_filters_combine(flows):
    pay.using(key="paid", tags={"a": "1"}).start(1)
    flows.advance(3600)
    later = approval.using(key="open", queue="slow").start()
    created = WorkflowRun.objects.get(pk=later.id).created_at

    assert found() == ["open", "paid"]
    assert found(status="succeeded") == found(workflow="ops.pay") == found(tags={"a": "1"}) == ["paid"]
    assert found(queue="slow") == found(status=["queued", "failed"]) == found(since=created) == ["open"]
    assert found(until=created) == ["paid"]
    assert found(since=created + timedelta(milliseconds=1)) == found(queue="slow", text="paid") == []
    assert found(since=created.replace(year=1900), until=created.replace(year=9999)) == ["open", "paid"]


def test_text_search_can_use_its_indexes(db):
    with CaptureQueriesContext(connection) as queries:
        find_runs("default", text="tenant=4711")
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL enable_seqscan = off")
        cursor.execute(f"EXPLAIN {queries[0]['sql']}")
        plan = "\n".join(line for (line,) in cursor.fetchall())
    assert "durableflows_run_key_search" in plan
    assert "durableflows_run_tag_search" in plan


MANY_RUNS = """
    INSERT INTO durableflows_workflowrun (id, workflow, status, queue, input, created_at, tags)
    SELECT durableflows_new_id((1.6e15 + n * 1e6)::bigint), 'ops.pay', 'succeeded', 'default', '[]', now(),
        CASE WHEN n <= 9800 THEN jsonb_build_object('tenant', 't' || n % 10, 'number', n::text)
             WHEN n <= 9860 THEN '{"batch": "last"}' END
    FROM generate_series(1, 10000) n;
    SELECT gin_clean_pending_list('durableflows_run_tags'), gin_clean_pending_list('durableflows_run_tag_search');
    ANALYZE durableflows_workflowrun
"""
READS = """
    SELECT pg_stat_get_xact_numscans('durableflows_run_tags'::regclass)
            + pg_stat_get_xact_numscans('durableflows_run_tag_search'::regclass), seq_tup_read + idx_tup_fetch
    FROM pg_stat_xact_user_tables WHERE relname = 'durableflows_workflowrun'
"""


def test_a_common_tag_is_found_by_walking_and_a_rare_one_by_its_index(db, django_assert_num_queries):
    def page(**filters):
        """Its length, and whether the look for matches used an index of tags."""
        scans_before, rows_before = cursor.execute(READS).fetchone()
        with django_assert_num_queries(1):
            runs = find_runs("default", **filters)
        scans, rows = cursor.execute(READS).fetchone()
        assert rows - rows_before < 600
        return len(runs[:100]), scans > scans_before

    with connection.cursor() as cursor:
        cursor.execute(MANY_RUNS)
        assert page(tags={"tenant": "t3"}) == page(text="tenant=t3") == (100, False)
        assert page(tags={"number": "7"}) == page(text="number=7") == (1, True)
        assert page(tags={"batch": "last"}) == page(text="batch=last") == (60, True)


def test_a_handle_is_never_guessed(db):
    order = approval.using(key="order-7").start()
    assert find_handle("default", " order-7\n") == order
    with pytest.raises(RunNotFound, match="Did you mean 'order-7'"):
        find_handle("default", "7")
