"""The workers of docker-compose.yml, each on its own queues, as real processes."""

from datetime import timedelta
from decimal import Decimal

import yaml
from django.db import transaction
from django.db.models import F

from durableflows import RunStatus, get_handle
from orders_demo.environment import ROOT
from orders_demo.providers.models import Account
from orders_demo.shop import services
from orders_demo.shop.models import Product, Subscription
from orders_demo.shop.reconciliation import reconcile
from tests.support.probes import until

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}


def test_between_them_they_run_every_workflow(workers, catalogue):
    order = services.place_order("a@example.com", catalogue["Mug"], 10, "1 Main Street")
    with transaction.atomic():
        subscription = services.subscribe("a@example.com", Decimal(29))
        Subscription.objects.update(started_at=F("started_at") - timedelta(days=70))  # three months are due
    for name in ("order-worker", "payment-worker", "shipping-worker"):
        workers.start(*SERVICES[name]["command"][3:], modules=[])

    assert get_handle(order.key).result(timeout=60)["status"] == "shipped"
    until(lambda: Product.objects.get(name="Mug").stock == 100, "the restock")
    until(lambda: subscription.invoice_set.count() == 3, "three invoices")
    billing = get_handle(subscription.key)
    billing.cancel()
    until(lambda: billing.status() == RunStatus.CANCELLED, "the subscription to end")

    assert not Subscription.objects.get().active
    assert not Account.objects.filter(cancelled=True).exists()
    assert [check for check in reconcile() if check.offenders] == []
