import psycopg
import pytest
from django.db import connection

from durableflows.testing import plugin
from tests.support.workers import Workers


def pytest_configure(config):
    """Where the package is installed, its entry point has loaded the plugin that gives `flows` already."""
    if not config.pluginmanager.is_registered(plugin):
        config.pluginmanager.register(plugin, "durableflows")


@pytest.fixture
def probes(tmp_path, monkeypatch):
    """Gives tests.support.probes a folder of this test's own."""
    folder = tmp_path / "probes"
    folder.mkdir()
    monkeypatch.setenv("DURABLEFLOWS_TEST_PROBES", str(folder))


@pytest.fixture
def workers(request, transactional_db, probes, tmp_path):
    """Starts real workers, which know the workflows and steps of the test's module."""
    started = Workers(tmp_path, request.module.__name__)
    yield started
    started.close()


@pytest.fixture
def other_connection(transactional_db):
    """A second session, for holding a transaction open."""
    with psycopg.connect(**connection.get_connection_params(), autocommit=True) as other:
        yield other
