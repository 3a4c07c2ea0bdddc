"""Deleting what is older than the retention period, in small batches."""

from collections.abc import Callable
from typing import NamedTuple

from durableflows.models import WorkflowRun
from durableflows.store import erasing, schedules
from durableflows.text import utc


class Pruned(NamedTuple):
    runs: int
    messages: int


def prune(database: str, older_than: float, should_stop: Callable[[], bool] = lambda: False) -> Pruned:
    before = utc(schedules.clock(database) - older_than)
    roots = WorkflowRun.objects.using(database).filter(ended_at__lt=before, parent=None, kind="workflow")
    return Pruned(len(erasing.erase(database, list(roots.values_list("pk", flat=True)))), 0)
