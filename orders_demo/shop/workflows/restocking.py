"""No Python starts this workflow: a trigger on the product table does (migration 0002)."""

from datetime import timedelta

from durableflows import atomic_step, sleep, workflow
from orders_demo.shop.models import Product

LEAD_TIME = timedelta(seconds=2)


@atomic_step
def receive_delivery(product: Product) -> int:
    missing = max(product.full_stock - product.stock, 0)  # the row is locked, so this cannot go stale
    if missing:
        product.move_stock(missing)
    return missing


@workflow(queue="orders")
def restock(product: Product) -> int:
    sleep(LEAD_TIME)
    return receive_delivery(product)
