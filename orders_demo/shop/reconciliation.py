"""Checks the shop's tables against each other and against the providers'. It asks the engine nothing.

Each check is one query, and so sees one instant: it holds while orders are in progress too.
"""

from dataclasses import dataclass
from typing import Any

from django.db.models import CharField, DecimalField, F, Func, OuterRef, Q, QuerySet, Subquery, Value
from django.db.models.functions import Coalesce, Concat

from orders_demo.providers import carrier, gateway
from orders_demo.providers.models import Operation
from orders_demo.shop import models as shop
from orders_demo.shop.models import Order


@dataclass(frozen=True)
class Check:
    claim: str
    examined: int
    offenders: list[str]


def _over(function: str, rows: QuerySet[Any], field: str) -> Coalesce:
    """An aggregate as a subquery: joining several tables would multiply their rows."""
    value = Func(F(field), function=function, output_field=DecimalField())
    return Coalesce(Subquery(rows.values(value=value)), 0, output_field=DecimalField())


def _sum(rows: QuerySet[Any], field: str) -> Coalesce:
    return _over("SUM", rows, field)


def _count(rows: QuerySet[Any]) -> Coalesce:
    return _over("COUNT", rows, "pk")


def _orders() -> QuerySet[Any]:
    this = Q(order=OuterRef("pk"))
    operations = Operation.objects.filter(account__reference=OuterRef("reference"))
    charges = operations.filter(account__provider=gateway.NAME)
    standing = Q(account__cancelled=False)
    return Order.objects.annotate(
        reference=Concat(Value(shop.ORDER_KEY_PREFIX), "pk", output_field=CharField()),
    ).alias(
        moved=_sum(shop.StockMovement.objects.filter(this), "change"),
        charges=_count(charges),
        charged=_sum(charges.filter(standing), "amount"),
        payments=_count(shop.Payment.objects.filter(this)),
        paid=_sum(shop.Payment.objects.filter(this, refunded=False), "amount"),
        discounts=_count(shop.LoyaltyDiscount.objects.filter(this)),
        discounted=_sum(shop.LoyaltyDiscount.objects.filter(this), "amount"),
        parcels=_count(operations.filter(standing, account__provider=carrier.NAME)),
        shipments=_count(shop.Shipment.objects.filter(this)),
    )


def _check(claim: str, rows: QuerySet[Any], holds: Q) -> Check:
    return Check(claim, rows.count(), [str(row) for row in rows.exclude(holds).order_by("pk")])


def reconcile() -> list[Check]:
    orders = _orders()
    movements = shop.StockMovement.objects.filter(product=OuterRef("pk"))
    discounts = shop.LoyaltyDiscount.objects.filter(order__customer=OuterRef("pk"))
    invoices = shop.Invoice.objects.filter(subscription=OuterRef("pk"))
    return [
        _check(
            "Each product's stock is what came in less what went out",
            shop.Product.objects.all(),
            Q(stock=_sum(movements, "change")),
        ),
        _check("No order is charged twice", orders, Q(charges__lte=1, payments__lte=1)),
        _check(
            "Each shipped order took its stock, its total, one discount and one parcel",
            orders.filter(status=Order.Status.SHIPPED),
            Q(moved=-F("quantity"), charged=F("total"), paid=F("total"), discounts=1, parcels=1, shipments=1),
        ),
        _check(
            "Each failed or rejected order is undone",
            orders.filter(status__in=[Order.Status.FAILED, Order.Status.REJECTED]),
            Q(moved=0, charged=0, paid=0, discounted=0, parcels=0, shipments=0),
        ),
        _check(
            "Each customer's credit is the sum of their discounts",
            shop.Customer.objects.all(),
            Q(credit=_sum(discounts, "amount")),
        ),
        _check(
            "Each subscription has one invoice a month",
            shop.Subscription.objects.alias(invoices=_count(invoices)),
            Q(invoices=_over("MAX", invoices, "month")),
        ),
    ]
