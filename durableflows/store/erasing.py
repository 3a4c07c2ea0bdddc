"""Deleting ended runs. A run goes whole, with its children, in one transaction."""

from collections.abc import Collection
from uuid import UUID

from django.db import transaction

from durableflows.models import FailedAttempt, InboxItem, WorkflowRun, WorkflowStep

ROWS_PER_STATEMENT = 5000


def erase(database: str, roots: Collection[UUID]) -> set[UUID]:
    """Erases those of the runs that have ended with all their children, and returns them.

    An open detached child is no obstacle: it goes on, and its row is left for its worker to write.
    """
    runs = WorkflowRun.objects.using(database)
    with transaction.atomic(database, savepoint=False):
        # Only ended rows are locked, against a retry. A worker never writes those.
        ended = runs.select_for_update().filter(ended_at__isnull=False)
        generation = {pk: pk for pk in ended.filter(pk__in=roots).values_list("pk", flat=True)}
        root_of = dict(generation)
        held_back: set[UUID] = set()
        while generation:
            parents, generation = generation, {}
            for pk, parent in ended.filter(parent__in=parents).values_list("pk", "parent"):
                generation[pk] = parents[parent]
            attached = runs.filter(parent__in=parents, detached=False).values_list("pk", "parent")
            held_back.update(parents[parent] for pk, parent in attached if pk not in generation)
            root_of |= generation

        doomed = [pk for pk, root in root_of.items() if root not in held_back]
        for offset in range(0, len(doomed), ROWS_PER_STATEMENT):
            batch = doomed[offset : offset + ROWS_PER_STATEMENT]
            WorkflowStep.objects.using(database).filter(run__in=batch).delete()
            FailedAttempt.objects.using(database).filter(run__in=batch).delete()
            # Two statements, since each kind of item has its own partial index.
            items = InboxItem.objects.using(database).filter(run__in=batch)
            items.filter(kind__in=("signal", "ask")).delete()
            items.exclude(kind__in=("signal", "ask")).delete()
            runs.filter(pk__in=batch).delete()
    return set(doomed) & set(roots)
