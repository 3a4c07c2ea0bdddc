"""Big tables, made by copying the rows of a few real runs."""

from collections.abc import Mapping
from contextlib import ExitStack

from benchmarks.jobs import wait_until
from benchmarks.lab import Lab, Site

MILLION = 1_000_000
SEEDING_PATIENCE = 900.0
# Copies are 50 ms apart and end now, so a million span 14 hours. An id holds its time, as a real one does.
COPIES = """
    CREATE UNLOGGED TABLE copies AS
    SELECT number, originals[1 + number % cardinality(originals)] AS original, at,
        (lpad(to_hex((date_part('epoch', at) * 1000)::bigint), 12, '0') || '70008'
            || left(md5(number::text), 15))::uuid AS id
    FROM (SELECT array_agg(id ORDER BY id) FROM durableflows_workflowrun WHERE {which}) found (originals),
        generate_series(1, {count}) number,
        LATERAL (SELECT now() - ({count} + 1 - number) * interval '50 milliseconds') moment (at)
"""
# For each table: its link to the run, and the columns that differ in a copy.
TABLES = {
    "workflowrun": (
        "id",
        {
            "key": "t.key || '-' || c.number",
            "created_at": "c.at",
            "ended_at": "c.at + (t.ended_at - t.created_at)",
        },
    ),
    "work": (
        "run_id",
        {
            "announce": "false",
            "due_at": "CASE t.state WHEN 'ready' THEN c.at ELSE t.due_at + c.number * interval '1 second' END",
        },
    ),
    "workflowstep": ("run_id", {}),
    "failedattempt": ("run_id", {}),
}


def _copy_statement(site: Site, table: str, changes: Mapping[str, str]) -> str:
    link, differing = TABLES[table]
    columns = site.value(
        "SELECT array_agg(attname::text) FROM pg_attribute "
        "WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped AND attidentity = ''",
        f"durableflows_{table}",
    )
    values = {link: "c.id", **differing, **changes}
    return (
        f'INSERT INTO durableflows_{table} ("' + '", "'.join(columns) + '") '
        f"SELECT {', '.join(values.get(column, f't.{column}') for column in columns)} "
        f"FROM copies c JOIN durableflows_{table} t ON t.{link} = c.original ORDER BY c.number"
    )


def multiply(site: Site, count: int, which: str = "true", **changes: str) -> None:
    """Adds `count` copies of the runs that match `which`. `changes` are SQL expressions, by column."""
    site.connection.execute(COPIES.format(which=which, count=count))
    site.connection.execute("ANALYZE copies")
    with ExitStack() as stack:
        jobs = [
            stack.enter_context(
                site.job("own_calls.execute", statement=_copy_statement(site, table, changes))
            )
            for table in TABLES
        ]
        for job in jobs:
            job.result(SEEDING_PATIENCE)
    site.connection.execute("DROP TABLE copies")


def await_rest(site: Site) -> None:
    query = "SELECT NOT EXISTS (SELECT FROM durableflows_work WHERE state IN ('ready', 'running'))"
    wait_until(lambda: site.value(query), "the runs to end or go to sleep")


def settle(site: Site) -> None:
    """Takes every queued run as far as it goes."""
    with site.workers(processes=1):
        await_rest(site)


def start_sleepers(site: Site, steps: int = 0) -> int:
    """Of mixed priority, which is the hard case for the claim index. Gives how many."""
    priorities = (-10, 0, 10)
    for priority in priorities:
        site.start("sleeper", [[steps]], priority=priority)
    return len(priorities)


def add_sleepers(site: Site, count: int, steps: int = 0) -> None:
    originals = start_sleepers(site, steps)
    settle(site)
    multiply(site, count - originals, "workflow = 'ledger.sleeper'")
    site.expect_runs(count, "status = 'waiting'")


def add_ended(site: Site, count: int) -> None:
    """Runs with a key and a tag. One in ten has failed."""
    originals = 10
    for number in range(originals):
        site.start("payment", [[number == 0]], key=f"order-{number}", tags={"tenant": f"t{number}"})
    settle(site)
    multiply(site, count - originals, "workflow = 'ledger.payment'")
    site.expect_runs(count, "ended_at IS NOT NULL")


def million_sleepers(lab: Lab, site: Site) -> None:
    add_sleepers(site, lab.scaled(MILLION, 100))


def million_ended(lab: Lab, site: Site) -> None:
    add_ended(site, lab.scaled(MILLION, 1000))
