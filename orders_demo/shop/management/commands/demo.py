import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
from django.db.models import F, Max, Sum

from durableflows import RunStatus, get_handle
from orders_demo.environment import state_dir
from orders_demo.postgres import free_port
from orders_demo.processes import WORKER, exit_on_stop_signals, kill, running, website
from orders_demo.providers import accountant
from orders_demo.providers.carrier import UNSERVED_PLACE
from orders_demo.providers.models import Operation
from orders_demo.shop import services
from orders_demo.shop.management.commands.prepare_demo import prepare_database
from orders_demo.shop.models import OPEN_STATUSES, Card, Order, Product, StockMovement
from orders_demo.shop.reconciliation import reconcile

SMALL_ORDERS = 40
ADDRESS = "1 Main Street"
ENDED = (RunStatus.SUCCEEDED, RunStatus.FAILED)


def place_small_orders(products: list[Product]) -> list[Order]:
    """Most will ship. Some will fail at the card, some at the carrier, and the last at the warehouse."""
    orders = [
        services.place_order(
            f"customer{number % 7}@example.com",
            products[number % len(products)],
            quantity=1 + number % 3,
            address=UNSERVED_PLACE if number % 10 == 7 else ADDRESS,
            card=Card.DECLINED if number % 10 == 4 else Card.GOOD,
        )
        for number in range(SMALL_ORDERS - 1)
    ]
    return [*orders, services.place_order("customer0@example.com", products[0], 1000, ADDRESS)]


def statuses(orders: list[Order]) -> Counter[str]:
    return Counter(Order.objects.filter(pk__in=[o.pk for o in orders]).values_list("status", flat=True))


def still_open(orders: list[Order]) -> int:
    counts = statuses(orders)
    return sum(counts[status] for status in OPEN_STATUSES)


class Command(BaseCommand):
    help = "Place orders, kill their worker midway, let another finish, and check the books."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--patience", type=float, default=120, help="seconds to wait for each stage")

    def handle(self, *args: Any, patience: float, **options: Any) -> None:
        exit_on_stop_signals()
        self.patience = patience
        prepare_database()
        with (state_dir() / "website.log").open("w") as log, website(free_port(), log):
            self.trade()

    def trade(self) -> None:
        *cheap, dear = services.stock_catalogue()
        last_movement = StockMovement.objects.aggregate(last=Max("pk", default=0))["last"]

        self.heading(f"1. Place {SMALL_ORDERS} small orders and 2 large ones, and start a worker")
        large = [services.place_order("office@example.com", dear, 1, ADDRESS) for _ in range(2)]
        small = place_small_orders(cheap)
        with self.worker(1):
            self.follow(small, until_open=SMALL_ORDERS * 3 // 4)
            kill(self.process)
        self.heading(f"2. Killed the worker with SIGKILL, with {still_open(small + large)} orders unfinished")
        with self.worker(2):
            self.follow(small, until_open=0)
            self.heading("3. The large orders wait up to 24 hours for a signal")
            self.decide(large[0], approve=True)
            self.decide(large[1], approve=False)
            self.heading("4. A subscription bills its first month, then sleeps")
            self.subscribe()
            self.heading("5. Low stock made a database trigger start the restock workflow")
            self.show_restocks(after=last_movement)
            runs = [get_handle(order.key) for order in small + large]
            self.wait("every order's run to end", lambda: all(run.status() in ENDED for run in runs))
            self.heading(
                "6. The outbox sent each sale to the accountant's webhook, and its e-mail to the log"
            )
            self.show_sales(small + large)
        self.heading("7. Reconciliation, from the shop's and the providers' tables")
        self.report(small + large)

    def say(self, text: str) -> None:
        self.stdout.write(f"   {text}")
        self.stdout.flush()

    def heading(self, text: str) -> None:
        self.stdout.write(self.style.MIGRATE_HEADING(f"\n{text}"))

    @contextmanager
    def worker(self, number: int) -> Iterator[None]:
        self.log = state_dir() / f"worker-{number}.log"
        with self.log.open("w") as log, running(*WORKER, log=log) as process:
            self.process: subprocess.Popen[bytes] = process
            self.say(f"Worker {number} started; its log is {self.log}")
            yield

    def wait(self, what: str, done: Callable[[], object]) -> None:
        deadline = time.monotonic() + self.patience
        while not done():
            if self.process.poll() is not None:
                raise CommandError(f"The worker stopped:\n{self.log.read_text()[-2000:]}")
            if time.monotonic() > deadline:
                raise CommandError(f"Waited {self.patience:g} s for {what}. See {self.log}.")
            time.sleep(0.05)

    def follow(self, orders: list[Order], until_open: int) -> None:
        shown = 0.0

        def far_enough() -> bool:
            nonlocal shown
            left = still_open(orders)
            if left <= until_open or time.monotonic() - shown > 1:
                shown = time.monotonic()
                self.say(f"[{'#' * (len(orders) - left)}{'.' * left}] {len(orders) - left}/{len(orders)}")
            return left <= until_open

        self.wait("the orders to finish", far_enough)

    def decide(self, order: Order, *, approve: bool) -> None:
        run = get_handle(order.key)
        self.wait(f"{order} to await approval", lambda: run.query("status") == "awaiting approval")
        self.say(f"{order} ({order.total}) answers the status query: {run.query('status')}")
        order.refresh_from_db()
        services.decide(order, approve=approve, by="manager")
        self.wait(f"{order} to finish", lambda: run.status() in ENDED)
        self.say(f"  after the {'approve' if approve else 'reject'} signal: {run.query('status')}")

    def subscribe(self) -> None:
        subscription = services.subscribe("office@example.com", Decimal("29.00"))
        self.wait("the first invoice", subscription.invoice_set.exists)
        self.say(f"{subscription} paid {subscription.price}; next on {subscription.end_of_month(1):%Y-%m-%d}")

    def show_restocks(self, after: int) -> None:
        low = Product.objects.filter(stock__lte=F("reorder_level"))
        deliveries = StockMovement.objects.filter(pk__gt=after, order=None)
        self.wait("the restocks", lambda: deliveries.exists() and not low.exists())
        for name, units in deliveries.values_list("product__name").annotate(Sum("change")):
            self.say(f"{name}: {units} delivered")

    def show_sales(self, orders: list[Order]) -> None:
        sales = Operation.objects.filter(
            account__provider=accountant.NAME, account__reference__in=[order.key for order in orders]
        )
        shipped = statuses(orders)[Order.Status.SHIPPED]
        self.wait("each sale to be booked once", lambda: sales.count() == shipped)
        self.say(
            f"{sales.count()} of {shipped} sales booked, {sales.aggregate(all=Sum('amount'))['all']} in all"
        )

    def report(self, orders: list[Order]) -> None:
        self.say("This time: " + ", ".join(f"{n} {status}" for status, n in statuses(orders).most_common()))
        repeated = Operation.objects.filter(account__reference__in=[o.key for o in orders], requests__gt=1)
        self.say(
            f"Charges, parcels and sales asked for again under the same idempotency key: {repeated.count()}"
        )
        checks = reconcile()
        for check in checks:
            if check.offenders:
                self.say(self.style.ERROR(f"WRONG {check.claim}: not {', '.join(check.offenders[:10])}"))
            else:
                self.say(f"{self.style.SUCCESS('ok')}    {check.claim} ({check.examined} checked)")
        if any(check.offenders for check in checks):
            raise CommandError("The books do not add up.")
        self.stdout.write("\nThe books add up. `make serve` shows every run's history in the admin.")
