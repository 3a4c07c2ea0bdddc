"""Deleting ended runs. A run goes whole, with its children, in one transaction."""

from collections.abc import Collection
from uuid import UUID

from django.db import transaction

from durableflows.models import FailedAttempt, InboxItem, WorkflowRun, WorkflowStep

ROWS_PER_STATEMENT = 5000


def erase(database: str, roots: Collection[UUID]) -> set[UUID]:
    """Erases those of the runs that have ended with all their children, and returns them.

    An open detached child is no obstacle: it loses its parent and goes on.
    """
    runs = WorkflowRun.objects.using(database)
    with transaction.atomic(database, savepoint=False):
        # Only ended rows are locked, against a retry. A worker never writes those.
        ended = runs.select_for_update().filter(ended_at__isnull=False)
        generation = {pk: pk for pk in ended.filter(pk__in=roots).values_list("pk", flat=True)}
        root_of, held_back, orphans = dict(generation), set(), {}
        while generation:
            parents, generation = generation, {}
            for pk, parent in ended.filter(parent__in=parents).values_list("pk", "parent"):
                generation[pk] = parents[parent]
            still_open = runs.filter(parent__in=parents).values_list("pk", "parent", "detached")
            for pk, parent, detached in still_open:
                if pk not in generation and detached:
                    orphans[pk] = parents[parent]
                elif pk not in generation:
                    held_back.add(parents[parent])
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
        if freed := [pk for pk, root in orphans.items() if root not in held_back]:
            runs.filter(pk__in=freed).update(parent=None)
    return set(doomed) & set(roots)
