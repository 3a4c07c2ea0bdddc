"""The shop's tables.

Nothing here stops a second payment, shipment or stock movement for one order. That there never is one
is the engine's doing, and reconciliation.py checks it.
"""

import calendar
from datetime import datetime
from decimal import Decimal

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone

from orders_demo.providers import gateway

APPROVAL_THRESHOLD = Decimal(1000)
ORDER_KEY_PREFIX = "order-"


class Card(models.TextChoices):
    GOOD = gateway.GOOD_CARD, "A card that works"
    DECLINED = gateway.DECLINED_CARD, "A card that is declined"


class Customer(models.Model):
    email = models.EmailField(unique=True)
    loyalty_percent = models.PositiveSmallIntegerField(default=5, validators=[MaxValueValidator(100)])
    credit = models.DecimalField(max_digits=12, decimal_places=2, default=0, editable=False)

    def __str__(self) -> str:
        return self.email


class Product(models.Model):
    """When stock falls to `reorder_level`, a database trigger starts the restock workflow."""

    name = models.CharField(max_length=100, unique=True)
    price = models.DecimalField(max_digits=8, decimal_places=2, validators=[MinValueValidator(0)])
    stock = models.PositiveIntegerField(default=0, editable=False)
    reorder_level = models.PositiveIntegerField()
    full_stock = models.PositiveIntegerField(help_text="A restock tops up to this.")

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=models.Q(full_stock__gt=models.F("reorder_level")),
                name="restock_passes_reorder_level",
                violation_error_message="Full stock must be above the reorder level.",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.name} ({self.price})"

    def move_stock(self, change: int, order: "Order | None" = None) -> bool:
        """Change the stock and write that down. False if there is too little."""
        enough = Product.objects.filter(pk=self.pk, stock__gte=-change)
        if moved := enough.update(stock=models.F("stock") + change):
            StockMovement.objects.create(product=self, order=order, change=change)
        return bool(moved)


class Order(models.Model):
    class Status(models.TextChoices):
        PLACED = "placed"
        AWAITING_APPROVAL = "awaiting_approval"
        SHIPPED = "shipped"
        REJECTED = "rejected"
        FAILED = "failed"

    class Decision(models.TextChoices):
        APPROVED = "approved"
        REJECTED = "rejected"
        EXPIRED = "expired"

    customer = models.ForeignKey(Customer, models.PROTECT)
    product = models.ForeignKey(Product, models.PROTECT)
    quantity = models.PositiveIntegerField(
        default=1, validators=[MinValueValidator(1), MaxValueValidator(1000)]
    )
    total = models.DecimalField(max_digits=12, decimal_places=2)
    card = models.CharField(max_length=20, choices=Card, default=Card.GOOD)
    address = models.CharField(max_length=200)
    status = models.CharField(max_length=20, choices=Status, default=Status.PLACED, db_index=True)
    decision = models.CharField(max_length=20, choices=Decision, blank=True)
    decided_by = models.TextField(blank=True)
    placed_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.key

    @property
    def key(self) -> str:
        """Names the order's run, and the order at the providers."""
        return f"{ORDER_KEY_PREFIX}{self.pk}"


OPEN_STATUSES = (Order.Status.PLACED, Order.Status.AWAITING_APPROVAL)


class StockMovement(models.Model):
    product = models.ForeignKey(Product, models.PROTECT)
    order = models.ForeignKey(Order, models.PROTECT, null=True, help_text="Empty for a restock.")
    change = models.IntegerField()

    def __str__(self) -> str:
        return f"{self.change:+}"


class Payment(models.Model):
    order = models.ForeignKey(Order, models.PROTECT)
    receipt = models.CharField(max_length=100)
    amount = models.DecimalField(max_digits=12, decimal_places=2)
    refunded = models.BooleanField(default=False)

    def __str__(self) -> str:
        return self.receipt


class LoyaltyDiscount(models.Model):
    """A share of a paid order, given back as credit. Taking it back is a row with a negative amount."""

    order = models.ForeignKey(Order, models.PROTECT)
    amount = models.DecimalField(max_digits=12, decimal_places=2)

    def __str__(self) -> str:
        return str(self.amount)


class Shipment(models.Model):
    order = models.ForeignKey(Order, models.PROTECT)
    tracking = models.CharField(max_length=100)

    def __str__(self) -> str:
        return self.tracking


class Subscription(models.Model):
    customer = models.ForeignKey(Customer, models.PROTECT)
    price = models.DecimalField(max_digits=8, decimal_places=2, validators=[MinValueValidator(0)])
    card = models.CharField(max_length=20, choices=Card, default=Card.GOOD)
    started_at = models.DateTimeField(default=timezone.now, editable=False)
    active = models.BooleanField(default=True, editable=False)

    def __str__(self) -> str:
        return self.key

    @property
    def key(self) -> str:
        return f"subscription-{self.pk}"

    def end_of_month(self, month: int) -> datetime:
        """Counted from the start, so that a subscription of the 31st returns to it after February."""
        start = self.started_at
        year, index = divmod(start.year * 12 + start.month - 1 + month, 12)
        last_day = calendar.monthrange(year, index + 1)[1]
        return start.replace(year=year, month=index + 1, day=min(start.day, last_day))


class Invoice(models.Model):
    subscription = models.ForeignKey(Subscription, models.PROTECT)
    month = models.PositiveIntegerField()
    receipt = models.CharField(max_length=100)

    def __str__(self) -> str:
        return f"Month {self.month}"
