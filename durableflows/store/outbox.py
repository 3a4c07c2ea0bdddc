"""Deleting delivered outbox messages."""

from datetime import datetime

from durableflows.options import timestamp
from durableflows.store.sessions import DjangoSession


def prune_messages(database: str, ended_before: datetime, limit: int) -> int:
    """Deletes up to `limit` messages whose deliveries had all ended by then. Returns how many."""
    request = {"before": timestamp(ended_before), "limit": limit}
    return int(DjangoSession(database).call("prune_messages", request))
