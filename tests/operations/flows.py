"""Workflows that the tests of the operations, the REST API and the commands share."""

from decimal import Decimal

from django.views.decorators.debug import sensitive_variables

from durableflows import (
    Retry,
    WorkflowSignal,
    on_ask,
    on_query,
    step,
    wait_for_signal,
    workflow,
)

broken = set()


@step(name="ops.charge", retry=Retry(attempts=2))
@sensitive_variables("card")
def charge(amount, card):
    if "gateway" in broken:
        raise ConnectionError("<b>gateway</b> \x1b[2J is down")
    return {"amount": amount, "auth_token": "tok-hush"}


@workflow(name="ops.pay")
@sensitive_variables("card")
def pay(amount: Decimal, card: str = "4242-hush"):
    return charge(amount, card)


@workflow(name="ops.approval")
def approval():
    total = [Decimal(0)]

    def add(amount: Decimal):
        total[0] += amount
        return total[0]

    def positive(amount):
        if amount <= 0:
            raise ValueError("must be positive")

    def times(factor: int = 1):
        return total[0] / factor

    on_ask("add", add, validate=positive)
    on_query("share", times)
    return wait_for_signal(WorkflowSignal("approve", Decimal))


@workflow(name="ops.buggy")
def buggy():
    return {}["typo"]
