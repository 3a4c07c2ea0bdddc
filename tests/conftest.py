import os

import pytest
from django.conf import settings

from orders_demo.environment import database
from orders_demo.postgres import Postgres, PostgresError

pytest_plugins = ["tests.support.fixtures"]


def pytest_configure(config):
    """Without DATABASE_URL, run on the embedded server. xdist's workers inherit its address."""
    if os.environ.get("DATABASE_URL"):
        return
    try:
        server = Postgres().__enter__()
    except PostgresError as error:
        raise pytest.UsageError(str(error)) from None
    config.add_cleanup(server.close)
    os.environ["DATABASE_URL"] = server.url
    for entry in settings.DATABASES.values():
        entry.update(database(server.url))
