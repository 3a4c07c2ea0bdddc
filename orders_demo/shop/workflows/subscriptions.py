"""Bills every month until the run is cancelled or a charge fails."""

from datetime import datetime

from durableflows import Saga, atomic_step, continue_as_new, current_step, sleep_until, step, workflow
from orders_demo.providers import gateway
from orders_demo.shop.models import Invoice, Subscription
from orders_demo.shop.workflows.policies import PROVIDER_RETRY


def _reference(subscription: Subscription, month: int) -> str:
    return f"{subscription.key}-month-{month}"


@step(queue="payments", retry=PROVIDER_RETRY, timeout=30)
def charge_month(subscription: Subscription, month: int) -> str:
    return gateway.charge(
        subscription.card,
        subscription.price,
        reference=_reference(subscription, month),
        idempotency_key=current_step().idempotency_key,
    )


@step(queue="payments", timeout=30)
def void_month(subscription: Subscription, month: int) -> None:
    gateway.void(_reference(subscription, month))


@atomic_step
def record_invoice(subscription: Subscription, month: int, receipt: str) -> datetime:
    Invoice.objects.create(subscription=subscription, month=month, receipt=receipt)
    return subscription.end_of_month(month)


@atomic_step
def end_subscription(subscription: Subscription) -> None:
    subscription.active = False
    subscription.save()


@workflow(queue="orders")
def bill_subscription(subscription: Subscription, month: int = 1) -> None:
    with Saga() as membership:
        membership.on_failure(end_subscription, subscription)
        with Saga() as billing:  # ends before the sleep: a later cancel refunds no invoiced month
            billing.on_failure(void_month, subscription, month)
            paid_until = record_invoice(subscription, month, charge_month(subscription, month))
        sleep_until(paid_until)
    continue_as_new(subscription, month + 1)  # the history stays one month long, for years
