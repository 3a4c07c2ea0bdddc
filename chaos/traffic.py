"""Customers and staff: they start runs, and signal or cancel them a little later."""

import heapq
import random
import time
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial

from django.db import transaction

from chaos.database import patiently
from chaos.models import Batch
from chaos.workflows import SIGNALS, settle_batch
from durableflows import RunEnded, get_handle
from orders_demo.providers import carrier
from orders_demo.shop import services
from orders_demo.shop.models import APPROVAL_THRESHOLD, Card, Order, Product, Subscription

PRODUCTS = 40
CUSTOMERS = 500
FULL_STOCK = 100_000


def approves(order: Order) -> bool:
    return order.pk % 3 > 0


class Traffic:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(f"traffic {seed}")
        self._products = [self._stock(number) for number in range(PRODUCTS)]
        self._later: list[tuple[float, int, Callable[[], object]]] = []
        self._planned = 0
        self._answered: set[str] = set()
        # What the database has acknowledged, and so must not lose.
        self.orders: set[int] = set()
        self.cancelled_orders: set[int] = set()
        self.batches = 0

    def _stock(self, number: int) -> Product:
        price = APPROVAL_THRESHOLD if number % 8 == 0 else Decimal("12.50")
        product = Product.objects.create(
            name=f"Product {number}", price=price, full_stock=FULL_STOCK, reorder_level=FULL_STOCK - 30
        )
        product.move_stock(FULL_STOCK)
        return product

    def send(self) -> None:
        """One order and one batch, and now and then a subscription."""
        chance = self._random.random
        email = f"customer-{self._random.randrange(CUSTOMERS)}@example.com"
        card = Card.DECLINED if chance() < 0.05 else Card.GOOD
        address = carrier.UNSERVED_PLACE if chance() < 0.05 else "1 High Street"
        product, quantity = self._random.choice(self._products), self._random.randint(1, 3)
        order = patiently(partial(services.place_order, email, product, quantity, address, card))
        self.orders.add(order.pk)
        if chance() < 0.08:
            self.cancelled_orders.add(order.pk)
            self._plan(partial(self._cancel, order.key))
        if chance() < 0.03:
            patiently(partial(services.subscribe, email, Decimal(9), card))

        batch = Batch(id=self.batches, size=self._random.randint(2, 10), doomed=chance() < 0.1)
        patiently(partial(self._open, batch))
        self.batches += 1
        self._plan(partial(self._cancel, str(batch)) if batch.doomed else partial(self._signal, batch))

    @property
    def has_plans(self) -> bool:
        return bool(self._later)

    def follow_up(self) -> None:
        while self._later and self._later[0][0] <= time.monotonic():
            patiently(heapq.heappop(self._later)[2])
        patiently(self._answer)

    def _plan(self, action: Callable[[], object]) -> None:
        self._planned += 1
        heapq.heappush(self._later, (time.monotonic() + self._random.uniform(0, 2), self._planned, action))

    def _answer(self) -> None:
        for order in Order.objects.filter(status=Order.Status.AWAITING_APPROVAL):
            if order.key not in self._answered:
                with suppress(services.NotAwaitingApproval):
                    services.decide(order, approve=approves(order), by="the soak")
                self._answered.add(order.key)
        for subscription in Subscription.objects.filter(active=True, invoice__month=1):
            if subscription.key not in self._answered:
                self._cancel(subscription.key)
                self._answered.add(subscription.key)

    # Each of these is sent again when the server dies before it answers.

    def _open(self, batch: Batch) -> None:
        with transaction.atomic():
            batch.save()
            settle_batch.using(key=str(batch)).start(batch.pk, batch.size, batch.doomed)

    def _signal(self, batch: Batch) -> None:
        with suppress(RunEnded):
            for number in range(SIGNALS):
                get_handle(str(batch)).signal("number", number, dedupe=str(number))

    def _cancel(self, key: str) -> None:
        get_handle(key).cancel()
