"""What `manage.py check` reports."""

from typing import Any

from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router

from durableflows.checks import outbox, schedules  # noqa: F401 - they register their checks
from durableflows.checks.determinism import check_function
from durableflows.conf import config
from durableflows.engine import middleware
from durableflows.models import WorkflowRun
from durableflows.registry import definitions
from durableflows.statuses import RunKind


@checks.register("durableflows")
def check_database(**_: Any) -> list[checks.CheckMessage]:
    connection = connections[router.db_for_write(WorkflowRun)]
    if connection.vendor != "postgresql":
        problem = (
            f"durableflows needs PostgreSQL, and database {connection.alias!r} is {connection.display_name}."
        )
        hint = "Set its ENGINE to 'django.db.backends.postgresql', or route the app to a database that is."
        return [checks.Error(problem, hint, id="durableflows.E001")]
    return []


@checks.register("durableflows")
def check_settings(**_: Any) -> list[checks.CheckMessage]:
    try:
        config()
        middleware.installed()
    except ImproperlyConfigured as error:
        return [checks.Error(str(error), id="durableflows.E002")]
    except ImportError as error:
        return [checks.Error(f"DURABLEFLOWS['MIDDLEWARE'] cannot be loaded: {error}", id="durableflows.E003")]
    return []


@checks.register("durableflows")
def check_workflows(**_: Any) -> list[checks.CheckMessage]:
    workflows = [each.function for each in definitions().values() if each.kind == RunKind.WORKFLOW]
    return [message for function in workflows for message in check_function(function)]
