"""The reconciliation is only worth printing if it notices each kind of fault."""

from decimal import Decimal

import pytest

from orders_demo.providers import carrier, gateway
from orders_demo.shop import services
from orders_demo.shop.models import Customer, Product
from orders_demo.shop.reconciliation import reconcile
from orders_demo.shop.workflows import order_steps as steps
from orders_demo.shop.workflows.subscriptions import record_invoice


def charge(order, key):
    return gateway.charge(order.card, order.total, reference=order.key, idempotency_key=key)


def broken_claims():
    return [check.claim for check in reconcile() if check.offenders]


@pytest.fixture
def paid(catalogue):
    order = services.place_order("a@example.com", catalogue["Mug"], 2, "1 Main Street")
    steps.reserve_stock(order)
    steps.record_payment(order, charge(order, "first"))
    steps.apply_discount(order)
    carrier.book(order.address, reference=order.key, idempotency_key="parcel")
    return order


def invoice_twice(order):
    subscription = services.subscribe("a@example.com", Decimal(5))
    record_invoice(subscription, 1, "receipt")
    record_invoice(subscription, 1, "receipt")


FAULTS = {
    "stock lost": (lambda order: Product.objects.update(stock=1), "product's stock"),
    "reserved twice": (steps.reserve_stock, "shipped order"),
    "charged twice": (lambda order: charge(order, "second"), "charged twice"),
    "payment recorded twice": (lambda order: steps.record_payment(order, "again"), "charged twice"),
    "discounted twice": (steps.apply_discount, "shipped order"),
    "refunded": (lambda order: gateway.void(order.key), "shipped order"),
    "credit lost": (lambda order: Customer.objects.update(credit=0), "credit"),
    "invoiced twice": (invoice_twice, "invoice"),
}


@pytest.mark.parametrize(("fault", "claim"), FAULTS.values(), ids=FAULTS)
def test_a_fault_in_a_shipped_order_is_found(paid, fault, claim):
    steps.record_shipment(paid, "tracking")
    assert broken_claims() == []
    fault(paid)
    assert any(claim in broken for broken in broken_claims())


UNDO = {
    "stock": steps.release_stock,
    "charge": steps.void_charge,
    "discount": lambda order: steps.revoke_discount(order, Decimal("1.25")),
    "parcel": steps.recall_parcel,
}


@pytest.mark.parametrize("last", UNDO)
def test_a_failed_order_must_be_wholly_undone(paid, last):
    steps.close_unfilled(paid)
    for name in UNDO.keys() - {last}:
        UNDO[name](paid)
    assert broken_claims() == ["Each failed or rejected order is undone"]
    UNDO[last](paid)
    assert broken_claims() == []
