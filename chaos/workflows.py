"""What the demo lacks: children, cancels that must reach them, the outbox, a schedule and changing code."""

import time
from datetime import datetime
from importlib import import_module

from chaos.models import Entry, Receipt, Tick
from durableflows import (
    Saga,
    atomic_step,
    gather,
    outbox_handler,
    patched,
    publish,
    schedule,
    wait_for_signal,
    workflow,
)
from durableflows.outbox import Message

# A file that each deploy writes anew, so that the workers' code version changes with it.
RELEASE: int = import_module("chaos_release").NUMBER
SIGNALS = 2
TICK_SECONDS = 1


@atomic_step
def post(batch: int, kind: str, number: int = 0) -> None:
    Entry.objects.create(batch=batch, kind=kind, number=number)


@atomic_step
def announce(batch: int, kind: str) -> None:
    Entry.objects.create(batch=batch, kind=kind, number=0)
    publish(f"batch.{kind}", batch, key=batch)
    time.sleep(0.02)  # gives faults an open transaction to land in


@outbox_handler("batch.*")
def receive(message: Message) -> None:
    Receipt.objects.create(
        batch=message.payload, kind=message.topic.removeprefix("batch."), message=message.id
    )


@workflow
def settle_item(batch: int, number: int, doomed: bool) -> int:
    with Saga() as saga:
        post(batch, "item", number)
        saga.on_failure(post, batch, "item undone", number)
        if doomed:
            wait_for_signal("never")
    return number


@workflow(queue="batches")
def settle_batch(batch: int, size: int, doomed: bool) -> None:
    with Saga() as saga:
        saga.on_failure(announce, batch, "cancelled")
        announce(batch, "opened")
        # Each release adds a patch. An older worker blocks on a newer history, and a newer one takes it up.
        post(batch, "release", sum(patched(f"release-{number}") for number in range(RELEASE)))
        post(batch, "total", sum(gather([settle_item.start(batch, item, doomed) for item in range(size)])))
        for place in range(SIGNALS):
            post(batch, f"signal {place}", wait_for_signal("number"))
        announce(batch, "closed")


@schedule(every=TICK_SECONDS, name="tick", missed="all", overlap="allow")
@atomic_step
def tick(scheduled_at: datetime) -> None:
    Tick.objects.create(scheduled_at=scheduled_at)
