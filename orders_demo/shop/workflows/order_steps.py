"""The steps of an order, each followed by its undo.

Atomic steps write to the shop's tables, exactly once. Plain steps call a provider, at least once, so
they send an idempotency key.
"""

from decimal import Decimal

from django.core.mail import send_mail
from django.db.models import F

from durableflows import NonRetryableError, atomic_step, current_step, publish, step
from orders_demo.providers import carrier, gateway
from orders_demo.shop.models import APPROVAL_THRESHOLD, Customer, LoyaltyDiscount, Order, Payment, Shipment
from orders_demo.shop.workflows.policies import PROVIDER_RETRY


class OutOfStock(NonRetryableError):
    pass


@atomic_step
def reserve_stock(order: Order) -> bool:
    """Gives whether the order now waits for approval."""
    if not order.product.move_stock(-order.quantity, order):
        raise OutOfStock(f"Fewer than {order.quantity} of {order.product.name} are in stock.")
    if order.total < APPROVAL_THRESHOLD:
        return False
    order.status = Order.Status.AWAITING_APPROVAL
    order.save()
    return True


@atomic_step
def release_stock(order: Order) -> None:
    order.product.move_stock(order.quantity, order)


@atomic_step
def record_decision(order: Order, decision: str, by: str) -> None:
    order.status, order.decision, order.decided_by = Order.Status.PLACED, decision, by
    order.save()


@step(queue="payments", retry=PROVIDER_RETRY, timeout=30)
def charge_card(order: Order) -> str:
    key = current_step().idempotency_key
    return gateway.charge(order.card, order.total, reference=order.key, idempotency_key=key)


@step(queue="payments", timeout=30)
def void_charge(order: Order) -> None:
    gateway.void(order.key)
    order.payment_set.update(refunded=True)  # harmless to repeat


@atomic_step
def record_payment(order: Order, receipt: str) -> None:
    Payment.objects.create(order=order, receipt=receipt, amount=order.total)


def _credit(order: Order, amount: Decimal) -> None:
    LoyaltyDiscount.objects.create(order=order, amount=amount)
    Customer.objects.filter(pk=order.customer_id).update(credit=F("credit") + amount)


@atomic_step
def apply_discount(order: Order) -> Decimal:
    amount = round(order.total * order.customer.loyalty_percent / 100, 2)
    _credit(order, amount)
    return amount


@atomic_step
def revoke_discount(order: Order, amount: Decimal) -> None:
    _credit(order, -amount)


@step(queue="shipping", retry=PROVIDER_RETRY, timeout=30)
def book_parcel(order: Order) -> str:
    return carrier.book(order.address, reference=order.key, idempotency_key=current_step().idempotency_key)


@step(queue="shipping", timeout=30)
def recall_parcel(order: Order) -> None:
    carrier.recall(order.key)


@atomic_step
def record_shipment(order: Order, tracking: str) -> None:
    Shipment.objects.create(order=order, tracking=tracking)
    order.status = Order.Status.SHIPPED
    order.save()
    publish("order.shipped", {"order": order.key, "total": order.total}, key=order.key)


@atomic_step
def close_unfilled(order: Order) -> None:
    refused = order.decision in (Order.Decision.REJECTED, Order.Decision.EXPIRED)
    order.status = Order.Status.REJECTED if refused else Order.Status.FAILED
    order.save()


@atomic_step  # with the outbox's e-mail backend, sending is a database write
def send_confirmation(order: Order, tracking: str) -> None:
    send_mail(
        subject=f"Your order {order.pk} is on its way",
        message=f"{order.quantity} x {order.product.name}, {order.total} in all. Tracking: {tracking}.",
        from_email=None,
        recipient_list=[order.customer.email],
    )
