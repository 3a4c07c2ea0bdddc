"""Messages that commit with the caller's transaction, and the handlers that they are delivered to."""

from durableflows.outbox.handlers import Message, outbox_handler
from durableflows.outbox.holds import held_deliveries, retry_delivery, skip_delivery, unhandled_messages
from durableflows.outbox.publishing import apublish, publish

__all__ = [
    "Message",
    "apublish",
    "held_deliveries",
    "outbox_handler",
    "publish",
    "retry_delivery",
    "skip_delivery",
    "unhandled_messages",
]
