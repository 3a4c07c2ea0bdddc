# mypy: disable-error-code="no-redef, untyped-decorator, unused-ignore"
"""One `@task`, for whichever backend the settings name."""

import django

from benchmarks.project.ledger.bodies import write

if django.VERSION >= (6, 0):
    from django.tasks import task
else:
    from django_tasks import task  # type: ignore[assignment]


@task
def write_task(run: int) -> int:
    return write(run, 0, True)
