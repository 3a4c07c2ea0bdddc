import secrets
from contextlib import ExitStack, closing

import pytest

from chaos.proxy import Proxy
from orders_demo.postgres import Postgres, free_port
from tests.deployments.site import Site


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "deployment: slow, or needs other programs; run by make test-deployments"
    )


def pytest_collection_modifyitems(config, items):
    if "deployment" not in config.getoption("markexpr"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("deployment")])
        items[:] = [item for item in items if not item.get_closest_marker("deployment")]


@pytest.fixture
def stack(probes):
    with ExitStack() as entered:
        yield entered


@pytest.fixture
def deploy(stack, tmp_path):
    """Makes a migrated site on a server of its own, which takes the arguments of Postgres."""

    def make(**options):
        server = stack.enter_context(Postgres(**{"port": free_port()} | options))
        site = stack.enter_context(closing(Site(server, "postgres", tmp_path)))
        site.migrate()
        return site

    return make


@pytest.fixture(scope="package")
def template():
    """A migrated database to copy, on a server for the tests that leave it running."""
    with Postgres(port=free_port()) as server:
        admin = Site(server, "postgres", None)
        admin.sql("CREATE DATABASE migrated")
        Site(server, "migrated", None).migrate()
        yield admin


@pytest.fixture
def new_site(template, stack, tmp_path):
    def make(source):
        name = f"site_{secrets.token_hex(4)}"
        template.sql(f"CREATE DATABASE {name} TEMPLATE {source}")
        stack.callback(template.sql, f"DROP DATABASE {name} WITH (FORCE)")
        return stack.enter_context(closing(Site(template.server, name, tmp_path)))

    return make


@pytest.fixture
def site(new_site):
    return new_site("migrated")


@pytest.fixture
def proxy(site):
    """Stands between the site's processes and its server."""
    with Proxy(site.server.port) as started:
        site.database["PORT"] = started.port
        yield started
