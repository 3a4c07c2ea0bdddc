"""Found by durableflows at start-up, as admin.py is by the admin."""

from orders_demo.shop.workflows.orders import process_order
from orders_demo.shop.workflows.restocking import restock
from orders_demo.shop.workflows.subscriptions import bill_subscription

__all__ = ["bill_subscription", "process_order", "restock"]
