"""Reads the business tables, and asks the engine nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

from chaos.models import Batch, Entry, Receipt, Tick
from chaos.traffic import Traffic, approves
from chaos.workflows import SIGNALS, TICK_SECONDS
from orders_demo.providers import carrier, gateway
from orders_demo.providers.models import Operation
from orders_demo.shop.models import APPROVAL_THRESHOLD, Card, Invoice, Order, Subscription
from orders_demo.shop.reconciliation import Check, reconcile

NOTHING_DOUBLED = "No atomic step wrote twice"
Entries = list[tuple[str, int]]


def check(traffic: Traffic) -> list[Check]:
    return [
        *reconcile(),
        *check_orders(traffic.orders, traffic.cancelled_orders),
        *check_batches(traffic.batches),
        check_ticks(),
    ]


def _verdict(claim: str, cases: Iterable[tuple[object, bool]]) -> Check:
    examined = list(cases)
    return Check(claim, len(examined), [str(case) for case, holds in examined if not holds])


def _due_status(order: Order) -> str:
    if order.total >= APPROVAL_THRESHOLD and not approves(order):
        return Order.Status.REJECTED
    fails = order.card == Card.DECLINED or order.address == carrier.UNSERVED_PLACE
    return Order.Status.FAILED if fails else Order.Status.SHIPPED


def check_orders(placed: set[int], cancelled: set[int]) -> list[Check]:
    orders = Order.objects.in_bulk()
    paid_for = {order.key for order in orders.values() if order.status == Order.Status.SHIPPED} | {
        f"{invoice.subscription.key}-month-{invoice.month}"
        for invoice in Invoice.objects.select_related("subscription")
    }
    charges = Counter(
        Operation.objects.filter(account__provider=gateway.NAME, account__cancelled=False).values_list(
            "account__reference", flat=True
        )
    )
    return [
        _verdict("Each order that was acknowledged exists", ((pk, pk in orders) for pk in placed)),
        _verdict(
            "Each order ended as its card, address, approval and cancel dictate",
            (
                (order, order.status == _due_status(order) or (pk in cancelled and order.status == "failed"))
                for pk, order in orders.items()
            ),
        ),
        _verdict(
            "Each charge is refunded, or is the only one of a shipped order or an invoice",
            ((reference, reference in paid_for and times == 1) for reference, times in charges.items()),
        ),
        _verdict(
            "Each subscription has ended", ((each, not each.active) for each in Subscription.objects.all())
        ),
    ]


def _is_settled(batch: Batch | None, entries: Entries) -> bool:
    if batch is None:
        return False
    written = {(kind, number) for kind, number in entries if kind != "release"}
    if batch.doomed:
        items = [number for kind, number in written if kind == "item"]
        undone = {(kind, number) for number in items for kind in ("item", "item undone")}
        return written - {("opened", 0)} == {("cancelled", 0), *undone}
    return written == {
        ("opened", 0),
        *(("item", number) for number in range(batch.size)),
        ("total", sum(range(batch.size))),
        *((f"signal {number}", number) for number in range(SIGNALS)),
        ("closed", 0),
    }


def _is_single(entries: Entries) -> bool:
    return len(set(entries)) == len(entries) and sum(kind == "release" for kind, _ in entries) <= 1


def check_batches(started: int) -> list[Check]:
    batches = Batch.objects.in_bulk()
    entries: dict[int, Entries] = defaultdict(list)
    for batch, kind, number in Entry.objects.order_by("pk").values_list("batch", "kind", "number"):
        entries[batch].append((kind, number))
    # A message may come again. Its first arrival is what must be in order.
    received: dict[int, dict[object, str]] = defaultdict(dict)
    for batch, message, kind in Receipt.objects.order_by("pk").values_list("batch", "message", "kind"):
        received[batch].setdefault(message, kind)

    def published(batch: int) -> list[str]:
        return [kind for kind, _ in entries[batch] if kind in ("opened", "closed", "cancelled")]

    return [
        _verdict(NOTHING_DOUBLED, ((f"batch-{pk}", _is_single(entries[pk])) for pk in range(started))),
        _verdict(
            "Each batch has all its children's writes and its signals in order, or is cancelled and undone",
            ((f"batch-{pk}", _is_settled(batches.get(pk), entries[pk])) for pk in range(started)),
        ),
        _verdict(
            "Each batch's outbox messages arrived in order, and none that was rolled back",
            ((f"batch-{pk}", list(received[pk].values()) == published(pk)) for pk in range(started)),
        ),
    ]


def check_ticks() -> Check:
    ticks = Tick.objects.order_by("scheduled_at").values_list("scheduled_at", flat=True)
    gaps = [(later, (later - earlier).total_seconds() == TICK_SECONDS) for earlier, later in pairwise(ticks)]
    return _verdict("The schedule fired once for each tick", gaps or [("it never fired", False)])
