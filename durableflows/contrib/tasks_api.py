"""The Tasks framework: Django's own from version 6, and the django-tasks backport before that."""

from importlib import import_module
from typing import Any

import django
from django.core.exceptions import ImproperlyConfigured

_IS_BUILT_IN = django.VERSION >= (6, 0)
_PACKAGE = "django.tasks" if _IS_BUILT_IN else "django_tasks"

try:
    base: Any = import_module(f"{_PACKAGE}.base")
except ModuleNotFoundError as error:
    raise ImproperlyConfigured(
        "Before Django 6, the tasks backend needs django-tasks: pip install 'durableflows[tasks]'."
    ) from error

signals: Any = import_module(f"{_PACKAGE}.signals")
exceptions: Any = import_module(f"{_PACKAGE}.exceptions")
BaseTaskBackend: Any = import_module(f"{_PACKAGE}.backends.base").BaseTaskBackend
InvalidTask: type[Exception] = exceptions.InvalidTask if _IS_BUILT_IN else exceptions.InvalidTaskError
