from decimal import Decimal

from django.contrib.auth.models import Group

from durableflows import (
    NonRetryableError,
    Retry,
    Saga,
    WorkflowSignal,
    atomic_step,
    continue_as_new,
    on_query,
    outbox_handler,
    publish,
    sleep,
    step,
    wait_for_signal,
    workflow,
)

DEPLOYED = {"renamed": False}


class CarrierDown(Exception):
    pass


def mend_the_carrier():
    Group.objects.create(name="carrier is up")  # a row, so that worker processes see it too


def call_the_carrier():
    if not Group.objects.filter(name="carrier is up").exists():
        raise CarrierDown("the label service is unavailable")


@step(name="desk.keep")
def keep(value):
    return value


@step(name="desk.ship", retry=Retry(attempts=2, initial=0.001))
def ship():
    call_the_carrier()
    return "parcel-1"


@step(name="desk.refuse")
def refuse(text):
    raise NonRetryableError(text)


@atomic_step(name="desk.announce")
def announce(payload, key="parcel"):
    publish("desk.parcel", payload, key=key)


@outbox_handler("desk.parcel", name="desk.to_carrier", retry=Retry(attempts=1))
def to_carrier(message):
    call_the_carrier()


@workflow(name="desk.order")
def order(total: Decimal = Decimal("19.90")):
    keep(total)
    return ship()


@workflow(name="desk.approval")
def approval():
    on_query("double", lambda number: number * 2)
    return keep(wait_for_signal("approve"))


@workflow(name="desk.counted")
def counted():
    return wait_for_signal(WorkflowSignal("count", int))


@workflow(name="desk.echo")
def echo(value, password=None):
    return keep(value)


@workflow(name="desk.undone")
def undone():
    with Saga() as saga:
        keep("charge")
        saga.on_failure(keep, "refund")
        ship()


@workflow(name="desk.patient")
def patient():
    ship.using(retry=Retry(attempts=None, initial=60, backoff=1, jitter=0))()


@workflow(name="desk.changing")
def changing():
    keep("new" if DEPLOYED["renamed"] else "old")
    wait_for_signal("go")


@workflow(name="desk.everything")
def everything(text):
    sleep(1)
    announce(text, text)
    keep.map([text])
    wait_for_signal(text)
    refuse(text)


@workflow(name="desk.fan")
def fan(texts):
    refuse.map(texts)


@workflow(name="desk.long")
def long(steps, rounds=1):
    for number in range(steps):
        keep(number)
    if rounds > 1:
        continue_as_new(steps, rounds - 1)
