"""The bodies of the steps, the same for every engine."""

from benchmarks.project.ledger.models import Entry


def nothing(run: int, step: int) -> int:
    return run + step


def write(run: int, step: int, last: bool) -> int:
    return int(Entry.objects.create(run=run, step=step, last=last).pk)
