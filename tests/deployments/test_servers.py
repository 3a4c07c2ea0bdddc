"""Servers that restart, fail over, fill up, or are set up unlike the default."""

import signal
from contextlib import nullcontext

import pytest

from orders_demo.postgres import Postgres, bundled_bin_dir, free_port
from tests.deployments.site import OLDEST_POSTGRES, program
from tests.support.probes import open_gate, reached, until


def start_standby(site, stack, **settings):
    standby = Postgres(port=free_port(), settings=settings)
    stack.callback(standby.close)
    copying = ("--pgdata", standby.data, "--write-recovery-conf", "--checkpoint=fast")
    site.server.run("pg_basebackup", "--dbname", site.server.url, *copying)
    standby.start()
    return standby


def reconfigure(site, setting, value):
    site.sql(f"ALTER SYSTEM SET {setting} = '{value}'")
    site.sql("SELECT pg_reload_conf()")


def hold_deposits(site, *worker_options):
    site.start_deposit("atomic")
    site.start_deposit("plain")
    worker = site.worker(*worker_options)
    reached("atomic")
    reached("plain")
    return worker


def release_deposits():
    open_gate("atomic")
    open_gate("plain")


def test_a_restart_in_the_middle_of_a_step(deploy):
    site = deploy()
    worker = hold_deposits(site)
    site.server.stop("immediate")
    release_deposits()
    worker.says("cannot use the database")
    site.server.start()
    site.tour()
    assert site.balances() == [1, 1]


@pytest.mark.deployment
def test_a_synchronous_standby_is_promoted(deploy, stack):
    site = deploy()
    standby = start_standby(site, stack)
    reconfigure(site, "synchronous_standby_names", "*")
    until(lambda: site.sql("SELECT sync_state FROM pg_stat_replication") == ["sync"])
    site.database |= {
        "HOST": "127.0.0.1,127.0.0.1",
        "PORT": f"{site.server.port},{standby.port}",
        "OPTIONS": {"target_session_attrs": "read-write"},
    }
    hold_deposits(site)
    keys = [f"tour-{number}" for number in range(100)]
    site.start_tours(*keys)
    reached("counted tour-0")
    site.server.stop("immediate")
    standby.run("pg_ctl", "promote", "--wait")
    site.server = standby
    release_deposits()
    site.check_tours(*keys)
    assert site.balances() == [1, 1]


@pytest.mark.deployment
def test_sessions_turn_read_only_for_a_while(deploy):
    site = deploy()
    worker = hold_deposits(site)
    site.start_tours("early")
    reconfigure(site, "default_transaction_read_only", "on")
    worker.says("read-only transaction")
    release_deposits()
    worker.says("The checkpoint writer cannot use the database")
    reconfigure(site, "default_transaction_read_only", "off")
    until(lambda: site.sql("SHOW transaction_read_only") == ["off"])
    site.check_tours("early")
    assert site.balances() == [1, 1]


@pytest.mark.deployment
def test_a_router_that_reads_from_a_lagging_replica(deploy, stack):
    site = deploy()
    replica = start_standby(site, stack, recovery_min_apply_delay="1h")
    site.settings["DATABASES"]["replica"] = site.entry(replica)
    site.settings["DATABASE_ROUTERS"] = ["tests.deployments.workflows.ReplicaRouter"]
    site.worker()
    site.tour()
    script = """
from durableflows import get_handle
from tests.app.models import Row
from tests.deployments.workflows import tour
tour.using(key="new").start("new")
get_handle("new").signal("number", 3)
print("result", get_handle("new").result(30), get_handle("new").status(), "replica", Row.objects.count())
"""
    client = site.python("django", "shell", "--no-imports", "-c", script)
    client.wait()
    assert "result 1 succeeded replica 0" in client.output


@pytest.mark.deployment
@pytest.mark.parametrize("version", [14, 18])
def test_the_oldest_and_the_newest_postgresql(deploy, version):
    site = deploy(bin_dir=bundled_bin_dir(18) if version == 18 else program("pg_ctl", OLDEST_POSTGRES).parent)
    assert site.sql("SHOW server_version")[0].startswith(f"{version}.")
    hold_deposits(site).signal_all(signal.SIGSTOP)
    release_deposits()
    site.worker()
    site.tour()
    assert site.balances() == [1, 1]


@pytest.mark.deployment
@pytest.mark.parametrize("assumed", [False, True], ids=["own role", "assumed role"])
def test_a_plain_role_with_a_schema_of_its_own(new_site, assumed):
    site = new_site("template0")
    owner, user = f"{site.name}_owner", f"{site.name}_user"
    site.sql(f"""
        CREATE ROLE {owner};
        CREATE ROLE {user} LOGIN PASSWORD '{site.server.password}' IN ROLE {owner};
        DROP SCHEMA public;
        CREATE SCHEMA "Our flows" AUTHORIZATION {owner};
        ALTER DATABASE {site.name} SET search_path = "Our flows"
    """)
    site.database |= {"USER": user, "OPTIONS": {"assume_role": owner} if assumed else {}}
    site.migrate()
    hold_deposits(site).signal_all(signal.SIGSTOP)  # its transactions must be ended, with no privilege
    release_deposits()
    site.worker()
    site.tour()
    assert site.balances() == [1, 1]


def test_a_schema_that_only_django_has_on_its_search_path(new_site):
    site = new_site("template0")
    site.sql("CREATE SCHEMA flows")
    site.database["OPTIONS"] = {"options": "-c search_path=flows"}
    site.migrate()
    site.sql("""SELECT flows.enqueue_workflow('tour', '["t"]', key => 't')""")
    site.sql("SELECT flows.signal_workflow('t', 'number', '3')")
    site.worker().says("(key 't') succeeded")
    assert site.sql("SELECT step FROM flows.app_row ORDER BY step") == [0, 1, 2, 3]
    assert site.sql("SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace") == []


@pytest.mark.deployment
def test_more_threads_than_the_server_has_connections(deploy, stack):
    site = deploy(settings={"max_connections": 16, "superuser_reserved_connections": 2})
    site.sql(
        f"CREATE ROLE app LOGIN PASSWORD '{site.server.password}' IN ROLE pg_read_all_data, pg_write_all_data"
    )
    site.database["USER"] = "app"
    site.settings["DURABLEFLOWS"] = {}
    site.sql("SELECT enqueue_workflow('hog', jsonb_build_array(n::text)) FROM generate_series(1, 200) n")
    observer = stack.enter_context(site.connect())  # later there will be no room for it
    site.connect = lambda: nullcontext(observer)
    worker = site.worker("--threads", 48)
    worker.says("The next step cannot use the database")
    # The worker's own connections must get back in, while steps compete for every free one.
    site.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'SET TRANSACTION%'")
    site.settle()
    assert site.sql("SELECT result FROM durableflows_workflowrun") == ["1"] * 200
    assert site.failed_attempts() == []


def test_a_server_whose_default_isolation_is_serializable(site):
    site.sql(f"ALTER DATABASE {site.name} SET default_transaction_isolation = serializable")
    keys = [f"tour-{number}" for number in range(30)]
    site.start_tours(*keys)
    site.worker()
    site.check_tours(*keys)
