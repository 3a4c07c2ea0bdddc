"""What views, the admin and commands ask of the shop."""

from contextlib import suppress
from decimal import Decimal

from django.db import transaction

from durableflows import RunEnded, get_handle
from orders_demo.shop.models import Card, Customer, Order, Product, Subscription
from orders_demo.shop.workflows import bill_subscription, process_order

CATALOGUE = {
    "Mug": {"price": Decimal("12.50"), "reorder_level": 95, "full_stock": 100},
    "Coffee beans": {"price": Decimal("18.90"), "reorder_level": 100, "full_stock": 200},
    "Espresso machine": {"price": Decimal("1250.00"), "reorder_level": 5, "full_stock": 20},
}


class NotAwaitingApproval(Exception):
    pass


@transaction.atomic
def stock_catalogue() -> list[Product]:
    """The demo's products, made and filled if they are missing."""
    products = []
    for name, details in CATALOGUE.items():
        product, created = Product.objects.get_or_create(name=name, defaults=details)
        if created:
            product.move_stock(product.full_stock)
        products.append(product)
    return products


def _customer(email: str) -> Customer:
    return Customer.objects.get_or_create(email=email.lower())[0]


@transaction.atomic  # the order and its run commit together, or neither does
def place_order(email: str, product: Product, quantity: int, address: str, card: str = Card.GOOD) -> Order:
    order = Order.objects.create(
        customer=_customer(email),
        product=product,
        quantity=quantity,
        total=product.price * quantity,
        address=address,
        card=card,
    )
    process_order.using(key=order.key).start(order)
    return order


def decide(order: Order, *, approve: bool, by: str) -> None:
    if order.status == Order.Status.AWAITING_APPROVAL:
        with suppress(RunEnded):
            get_handle(order.key).signal("approve" if approve else "reject", {"by": by})
            return
    raise NotAwaitingApproval(f"{order} is not awaiting approval.")


@transaction.atomic
def subscribe(email: str, price: Decimal, card: str = Card.GOOD) -> Subscription:
    subscription = Subscription.objects.create(customer=_customer(email), price=price, card=card)
    bill_subscription.using(key=subscription.key).start(subscription)
    return subscription
