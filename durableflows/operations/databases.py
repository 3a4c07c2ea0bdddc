"""Which database an outside request is about."""

from django.db import connections

from durableflows.client.context import database_for
from durableflows.exceptions import InvalidValue
from durableflows.models import WorkflowRun


def chosen_database(alias: str | None) -> str:
    """The routers' choice, or an alias that really holds runs."""
    database = database_for(alias)
    if (
        alias is not None
        and WorkflowRun._meta.db_table not in connections[database].introspection.table_names()
    ):
        raise InvalidValue(f"Database {alias!r} holds no workflow tables. Migrate it first.", "database")
    return database
