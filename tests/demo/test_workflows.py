"""The shop's workflows, tested as a project would test its own: with the test kit."""

from datetime import timedelta
from decimal import Decimal

import pytest
from django.core import mail

from durableflows import RunStatus, get_handle, unhandled_messages
from orders_demo.providers.carrier import UNSERVED_PLACE
from orders_demo.shop import services
from orders_demo.shop.models import Card, Order, Product
from orders_demo.shop.reconciliation import reconcile
from orders_demo.shop.workflows import order_steps

ADDRESS = "1 Main Street"


@pytest.fixture(autouse=True)
def steady_providers(settings):
    settings.PROVIDER_FAILURE_RATE = settings.PROVIDER_LATENCY = 0
    settings.EMAIL_BACKEND = "durableflows.contrib.mail.EmailBackend"
    settings.DURABLEFLOWS = {"EMAIL": {"backend": "django.core.mail.backends.locmem.EmailBackend"}}


def settled(order):
    """The order as it is now, once the books are seen to add up."""
    assert [check for check in reconcile() if check.offenders] == []
    return Order.objects.get(pk=order.pk)


def test_an_order_ships_and_is_confirmed_once_whatever_crashes(flows, catalogue):
    def scenario():
        order = services.place_order("a@example.com", catalogue["Mug"], 2, ADDRESS)
        flows.drain()
        assert settled(order).status == Order.Status.SHIPPED
        assert len({sent.message()["Message-ID"] for sent in mail.outbox}) == 1
        assert [message.topic for message in unhandled_messages("default")] == ["order.shipped"]

    flows.crash_at_every_step(scenario)


@pytest.mark.parametrize(
    "trouble", [{"quantity": 1000}, {"card": Card.DECLINED}, {"address": UNSERVED_PLACE}], ids=str
)
def test_a_failed_order_is_undone(flows, catalogue, trouble):
    details = {"product": catalogue["Mug"], "quantity": 1, "address": ADDRESS} | trouble
    order = services.place_order("a@example.com", **details)
    flows.drain()
    assert (settled(order).status, get_handle(order.key).status()) == (Order.Status.FAILED, RunStatus.FAILED)
    assert (Product.objects.get(name="Mug").stock, mail.outbox) == (100, [])


def test_a_carrier_outage_is_waited_out(flows, catalogue):
    carrier = flows.mock(order_steps.book_parcel, side_effect=[ConnectionError, ConnectionError, "parcel-1"])
    order = services.place_order("a@example.com", catalogue["Mug"], 1, ADDRESS)
    flows.advance(60)
    assert (get_handle(order.key).result()["tracking"], carrier.call_count) == ("parcel-1", 3)


@pytest.mark.parametrize(("approve", "outcome"), [(True, "shipped"), (False, "rejected"), (None, "expired")])
def test_a_large_order_waits_a_day_for_a_decision(flows, catalogue, approve, outcome):
    order = services.place_order("a@example.com", catalogue["Espresso machine"], 1, ADDRESS)
    flows.advance(timedelta(hours=23))
    run = get_handle(order.key)
    assert run.query("status") == "awaiting approval"
    if approve is not None:
        services.decide(settled(order), approve=approve, by="manager")
    flows.advance(timedelta(hours=2))
    assert run.result()["status"] == run.query("status") == outcome
    assert settled(order).status == (Order.Status.SHIPPED if approve else Order.Status.REJECTED)


def test_a_subscription_bills_for_three_years_on_a_short_history(flows):
    subscription = services.subscribe("a@example.com", Decimal(29))
    flows.advance(timedelta(days=3 * 365 - 10))
    run = get_handle(subscription.key)
    assert (subscription.invoice_set.count(), len(run.history())) == (36, 3)

    run.cancel()
    flows.advance(timedelta(days=90))
    subscription.refresh_from_db()
    assert (subscription.active, subscription.invoice_set.count()) == (False, 36)


def test_low_stock_is_topped_up(flows, catalogue):
    catalogue["Mug"].move_stock(-10)
    flows.advance(60)
    assert Product.objects.get(name="Mug").stock == 100
