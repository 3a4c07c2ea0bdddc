"""Runs as the rows of a table, and finding the one that an address names."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.db.models import Func, IntegerField, QuerySet

from durableflows.admin.pages import Missing, Page
from durableflows.models import WorkflowRun
from durableflows.operations import search, showing
from durableflows.statuses import RunStatus
from durableflows.store.records import Json


def size_of(column: str) -> Func:
    """PostgreSQL knows it without reading the value."""
    return Func(column, function="octet_length", output_field=IntegerField())


def as_id(text: str) -> UUID:
    """Text that is no id gives one that no row has."""
    try:
        return UUID(text)
    except ValueError:
        return UUID(int=0)


def run_at(page: Page, object_id: str, runs: QuerySet[WorkflowRun] | None = None) -> Any:
    runs = search.find_runs(page.database) if runs is None else runs
    run = runs.filter(pk=as_id(object_id)).first()
    if run is None:
        raise Missing(
            "There is no such run", "It may have been deleted or pruned, or be in another database."
        )
    return run


def name_of(run: WorkflowRun) -> str:
    return run.key or f"…{run.pk.hex[-8:]}"  # the ids of runs from one minute all begin alike


def short_type(error: Json) -> str:
    return str(error["type"]).rpartition(".")[2]


def rows_of(page: Page, runs: Sequence[WorkflowRun]) -> list[Json]:
    """In a fixed number of queries."""
    unlucky = [run.pk for run in runs if run.ended_at and run.status != RunStatus.SUCCEEDED]
    errors = dict(
        WorkflowRun.objects.using(page.database)
        .alias(size=size_of("error"))
        .filter(pk__in=unlucky, size__lte=showing.LONGEST_IN_PAGE)
        .values_list("pk", "error")
    )
    rows = showing.describe_runs(page.database, runs)
    for run, row in zip(runs, rows, strict=True):
        row["name"] = name_of(run)
        row["url"] = page.url("workflowrun_change", run.pk) if page.sees_runs else None
        row["took"] = run.ended_at and run.ended_at - run.created_at
        if error := showing.describe_error(errors.get(run.pk)):
            failed = run.status == RunStatus.FAILED
            row["reason"] = f"{short_type(error)}: {error['message']}" if failed else error["message"]
    return rows
