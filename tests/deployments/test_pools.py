"""Connections that a pool hands out."""

import os
import signal

import pytest

from chaos.proxy import Link, Proxy
from orders_demo.postgres import free_port
from tests.deployments.site import is_listening, program
from tests.support.probes import open_gate, reached, until

pytestmark = pytest.mark.deployment


@pytest.fixture
def pgbouncer(site):
    """In transaction mode, and otherwise on its defaults."""
    port, users, config = (
        free_port(),
        site.server.socket_dir / "users",
        site.server.socket_dir / "bouncer.ini",
    )
    users.write_text(f'"postgres" "{site.server.password}"\n')
    config.write_text(f"""
[databases]
* = host=127.0.0.1 port={site.server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_file = {users}
pool_mode = transaction
""")
    site.launch(program("pgbouncer"), *(["--user=nobody"] if os.geteuid() == 0 else []), config)
    until(lambda: is_listening(port))
    site.database["PORT"] = port
    return port


def test_a_half_open_connection_to_pgbouncer(site, pgbouncer):
    with Proxy(pgbouncer) as proxy:
        site.database["PORT"] = proxy.port
        silenced = proxy.on(rb"durableflows_checkpoint", Link.go_silent)
        open_gate("atomic")
        site.start_deposit("atomic")
        site.worker()
        site.settle()
    assert silenced.is_set()
    assert site.balances() == [1]


def test_pgbouncer_in_transaction_mode(site, pgbouncer):
    site.start_deposit("atomic")
    site.start_deposit("plain")
    frozen = site.worker()
    reached("atomic")
    reached("plain")
    frozen.signal_all(signal.SIGSTOP)
    open_gate("atomic")
    open_gate("plain")
    worker = site.worker("--processes", 2)
    site.start("slow_query", 4)
    site.tour(100)
    assert site.balances() == [1, 1]
    assert site.failed_attempts() == []
    assert "behind a pooler" in worker.output


def test_djangos_pool_with_fewer_connections_than_threads(site):
    site.database["OPTIONS"] = {"pool": True}
    worker = site.worker("--threads", 16)
    site.sql("SELECT enqueue_workflow('hog', jsonb_build_array(n::text)) FROM generate_series(1, 50) n")
    site.tour(50)
    assert site.failed_attempts() == []

    site.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name ^@ 'durableflows'"
    )
    site.tour(20, "after")
    assert worker.stop() == 0
