"""Reads every open run with the start of its history, a batch at a time."""

from collections.abc import Collection, Iterator

from django.db.models import QuerySet

from durableflows.models import Work, WorkflowRun
from durableflows.store.history import Page
from durableflows.store.records import Entry
from durableflows.store.sessions import DjangoSession

RUNS_PER_BATCH = 200


def open_work(database: str, workflows: Collection[str]) -> QuerySet[Work]:
    """A run has a work row exactly while it is open, so ended runs cost nothing here."""
    work = Work.objects.using(database)
    return work.filter(workflow__in=workflows) if workflows else work.all()


def open_runs(database: str, workflows: Collection[str]) -> Iterator[tuple[WorkflowRun, Page]]:
    """No transaction or cursor stays open between batches, so a long pass does not hold vacuum back."""
    ids = open_work(database, workflows).order_by("run_id").values_list("run_id", flat=True)
    batch = list(ids[:RUNS_PER_BATCH])
    while batch:
        runs = list(WorkflowRun.objects.using(database).filter(pk__in=batch).order_by("pk"))
        while runs:
            request = [[str(run.pk), run.history_start] for run in runs]
            pages = DjangoSession(database).call("first_pages", request)
            for run, page in zip(runs, pages, strict=False):
                yield run, Page([Entry(*row) for row in page["entries"]], page["more"], None)
            del runs[: len(pages)]
        batch = list(ids.filter(run_id__gt=batch[-1])[:RUNS_PER_BATCH])
