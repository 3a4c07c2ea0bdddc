"""The soak's faults must be what they claim to be. That its checker can fail is shown by --without-fence."""

from itertools import islice

import psycopg
import pytest

from chaos.faults import Faults
from chaos.proxy import Link, Proxy
from durableflows.store import wire
from orders_demo.postgres import Postgres, free_port
from tests.support.probes import until


@pytest.fixture(scope="module")
def server():
    with Postgres(port=free_port()) as started:
        yield started


@pytest.mark.parametrize(
    ("fault", "error", "rows", "backends"),
    [
        (Link.lose_answer, "closed", 1, 0),
        (Link.go_silent, "did not answer", 0, 1),
        (Link.strand, "closed", 0, 1),
    ],
)
def test_what_each_end_sees_of_a_fault_at_commit(server, fault, error, rows, backends):
    table = fault.__name__
    with Proxy(server.port) as proxy, psycopg.connect(server.url, autocommit=True) as direct:
        direct.execute(f"CREATE TABLE {table} ()")
        client = psycopg.connect(server.url, port=proxy.port)
        client.execute(f"INSERT INTO {table} DEFAULT VALUES")
        backend = [client.info.backend_pid]
        sprung = proxy.on(b"COMMIT", fault)
        with pytest.raises(psycopg.OperationalError, match=error):
            wire.exchange(client.pgconn, b"COMMIT", 0.3 if fault is Link.go_silent else 30)
        client.close()
        assert sprung.wait(30)
        until(
            lambda: (
                direct.execute("SELECT FROM pg_stat_activity WHERE pid = %s", backend).rowcount == backends
            )
        )
        assert direct.execute(f"SELECT FROM {table}").rowcount == rows


def test_the_seed_fixes_the_order_of_faults_and_every_kind_comes_early():
    def plan(seed):
        return list(islice(Faults(seed, None, None, []).plan(), 200))

    assert plan(1) == plan(1) != plan(2)
    kinds = set(plan(1))
    assert set(plan(1)[: len(kinds)]) == kinds
