"""What a page costs must not grow with the tables."""

from django.db import connection
from django.test.utils import CaptureQueriesContext

from durableflows import create_schedule, publish
from tests.admin import workflows
from tests.admin.support import run_url, url

ROWS_READ = """
    SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables WHERE relname LIKE 'durableflows%'
"""
COPY_RUNS = """
    INSERT INTO durableflows_workflowrun (id, workflow, status, key, queue, input, created_at, ended_at, tags, subjects)
    SELECT durableflows_new_id((1.6e15 + n * 1e6)::bigint), 'desk.echo', 'succeeded', 'old-' || n, 'default', '[]',
        to_timestamp(1.6e9 + n), to_timestamp(1.6e9 + n),
        jsonb_build_object('n', n::text), jsonb_build_array('a.b:' || n)
    FROM generate_series(1, 10000) n
"""
COPY_STEPS = """
    INSERT INTO durableflows_workflowstep (run_id, position, kind, name, status, outcome, started_at, ended_at)
    SELECT %s, n, 'step', 'desk.keep', 'succeeded', '1', now(), now() FROM generate_series(1, 9999) n
"""


def rows_read():
    with connection.cursor() as cursor:
        cursor.execute(ROWS_READ)
        return cursor.fetchone()[0]


def cost(client, address):
    before = rows_read()
    with CaptureQueriesContext(connection) as queries:
        assert client.get(address).status_code == 200
    return len(queries), rows_read() - before


def test_pages_read_a_bounded_number_of_rows_in_a_fixed_number_of_queries(admin_client, flows, failed):
    def add(count):
        for number in range(count):
            workflows.fan.start(["no"])
            publish("desk.parcel", number, key=f"{count}-{number}")
            create_schedule(f"desk-{count}-{number}", workflows.echo, "@daily", args=(1,)).run_now()
        flows.drain()
        workflows.echo.start_many([(1,)] * count)

    long = workflows.long.start(1)
    add(1)
    addresses = [
        url("workflowrun_changelist"),
        url("workflowrun_changelist", q="4711"),
        url("workflowrun_changelist", status="failed"),
        url("workflowrun_changelist", workflow="desk.order"),
        url("workflowrun_overview"),
        url("schedule_changelist"),
        url("outboxmessage_changelist"),
        run_url(failed),
        run_url(long),
        run_url(long, **{"from": 5000}),
    ]
    few = [cost(admin_client, address)[0] for address in addresses]
    add(4)
    with connection.cursor() as cursor:
        cursor.execute(COPY_RUNS)
        cursor.execute(COPY_STEPS, [long.id])
        cursor.execute("ANALYZE durableflows_workflowrun, durableflows_workflowstep")
    for address, queries_before in zip(addresses, few, strict=True):
        queries, rows = cost(admin_client, address)
        assert queries == queries_before, address
        assert 0 < rows < 1000, address
