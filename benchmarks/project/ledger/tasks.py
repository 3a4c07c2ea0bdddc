"""One `@task`, for whichever backend the settings name."""

from importlib import import_module

import django

from benchmarks.project.ledger.bodies import write

task = import_module("django.tasks" if django.VERSION >= (6, 0) else "django_tasks").task


@task  # type: ignore[untyped-decorator]
def write_task(run: int) -> int:
    return write(run, 0, True)
