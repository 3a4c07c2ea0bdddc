"""Importing the modules that define tasks. A task's name in the database is never imported."""

from importlib import import_module

from django.conf import settings
from django.utils.module_loading import import_string


def discover_tasks() -> None:
    """Does nothing, and needs no tasks framework, in a project that has no TASKS setting."""
    for alias, entry in getattr(settings, "TASKS", {}).items():
        backend = import_string(entry["BACKEND"])
        if hasattr(backend, "discover") and issubclass(
            backend, import_module("durableflows.contrib.tasks").DurableFlowsBackend
        ):
            backend(alias, entry).discover()
