"""Calls that act on many runs at once."""

from durableflows.client.context import async_form, database_for, outside_workflows
from durableflows.exceptions import InvalidValue
from durableflows.models import Queue, WorkflowRun
from durableflows.options import Tags, checked_tags
from durableflows.store import erasing
from durableflows.text import checked_name

RUNS_PER_BATCH = 500


def purge(*, tags: Tags, database: str | None = None) -> int:
    """Erases the ended runs that have all of these tags, with their children. Returns how many matched."""
    outside_workflows("purge()")
    if not (wanted := checked_tags(tags)):
        raise InvalidValue("purge() needs at least one tag, or it would erase every ended run.", "tags")
    alias = database_for(database)
    matching = WorkflowRun.objects.using(alias).filter(tags__contains=wanted, ended_at__isnull=False)
    runs = list(matching.order_by("-pk").values_list("pk", flat=True))  # children before their parents
    batches = (runs[offset : offset + RUNS_PER_BATCH] for offset in range(0, len(runs), RUNS_PER_BATCH))
    return sum(len(erasing.erase(alias, batch)) for batch in batches)


def _set_paused(queue: str, database: str | None, *, paused: bool) -> None:
    row = Queue(name=checked_name(queue, "queue", 100), paused=paused)
    queues = Queue.objects.using(database_for(database))
    queues.bulk_create([row], update_conflicts=True, unique_fields=["name"], update_fields=["paused"])


def pause_queue(queue: str, *, database: str | None = None) -> None:
    """No worker claims the queue's runs until it is resumed. Those that are running go on to their next wait."""
    _set_paused(queue, database, paused=True)


def resume_queue(queue: str, *, database: str | None = None) -> None:
    _set_paused(queue, database, paused=False)


apurge = async_form(purge)
apause_queue = async_form(pause_queue)
aresume_queue = async_form(resume_queue)
