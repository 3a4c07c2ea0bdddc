"""A database and two workers on three hosts: network namespaces that reach only each other."""

import ctypes
import secrets
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from orders_demo.postgres import Postgres
from tests.deployments.site import Site, program, unavailable
from tests.support.probes import open_gate, reached, traces, until

pytestmark = pytest.mark.deployment
LEASE = 4


class Host:
    def __init__(self):
        self.name = f"durableflows-{secrets.token_hex(4)}"
        if subprocess.run([program("ip"), "netns", "add", self.name], check=False).returncode:
            unavailable("Network namespaces cannot be made here. They need root.")

    def ip(self, command):
        subprocess.run([program("ip"), "-netns", self.name, *command.split()], check=True)

    def wire_to(self, other, number):
        """Returns this host's address, as the other sees it."""
        self.ip(f"link add wire{number} type veth peer name wire{number} netns {other.name}")
        for host, last in ((self, 1), (other, 2)):
            host.ip(f"address add 192.0.2.{4 * number + last}/30 dev wire{number}")
            host.ip(f"link set wire{number} up")
        return f"192.0.2.{4 * number + 1}"

    @contextmanager
    def entered(self):
        """Processes that this thread starts meanwhile live on the host."""
        setns = ctypes.CDLL(None).setns
        with Path("/proc/thread-self/ns/net").open() as home, Path("/run/netns", self.name).open() as away:
            assert setns(away.fileno(), 0) == 0
            try:
                yield
            finally:
                assert setns(home.fileno(), 0) == 0

    def close(self):
        self.ip(f"netns delete {self.name}")


def test_the_runs_of_a_host_that_is_cut_off_go_on_elsewhere(stack, tmp_path):
    center, first, second = (stack.enter_context(closing(Host())) for _ in range(3))
    addresses = [center.wire_to(first, 0), center.wire_to(second, 1)]
    with center.entered():
        server = stack.enter_context(Postgres(settings={"listen_addresses": ",".join(addresses)}))
    site = stack.enter_context(closing(Site(server, "postgres", tmp_path)))
    with (server.data / "pg_hba.conf").open("a") as rules:
        rules.write("host all all 192.0.2.0/24 scram-sha-256\n")
    site.sql("SELECT pg_reload_conf()")
    site.migrate()
    site.settings["DURABLEFLOWS"] = {"LEASE": LEASE}

    def start_worker(host, address):
        site.database |= {"HOST": address, "PASSWORD": server.password}
        with host.entered():
            return site.worker()

    site.start_deposit("atomic")
    site.start_deposit("plain")
    cut_off = start_worker(first, addresses[0])
    lost_pid = reached("atomic")
    reached("plain")
    other = start_worker(second, addresses[1])
    until(lambda: site.sql("SELECT count(*) FROM durableflows_worker") == [2])

    center.ip("link set wire0 down")
    cut_at = time.monotonic()
    # To reach its gate again, each needs the lock that the lost host's transaction was holding.
    assert lost_pid not in (reached("atomic", 2), reached("plain", 2))
    delay = time.monotonic() - cut_at
    print(f"The runs went on after {delay:.2f} s, with a lease of {LEASE} s.")
    assert delay < LEASE + 2

    open_gate("atomic")
    open_gate("plain")
    site.settle()
    center.ip("link set wire0 up")
    assert other.stop() == 0
    site.tour()  # the host is back, and works again
    assert "silent for a whole lease" in cut_off.output
    assert site.balances() == [1, 1]
    assert len(traces("atomic")) == 2
