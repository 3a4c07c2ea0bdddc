"""Imported only by a spawned worker, so that its schedule ticks in no other test."""

from durableflows import atomic_step, schedule
from tests.app.models import Row


@schedule(every=0.2)
@atomic_step
def tick():
    Row.objects.create(run="declared")
