"""This process's subscriptions, and relaying and pruning outbox messages."""

import time
from datetime import datetime
from fnmatch import fnmatchcase
from typing import NamedTuple
from weakref import WeakKeyDictionary

from durableflows.options import timestamp
from durableflows.store.sessions import DjangoSession, Session

# The database forgets a subscription that nobody has known for a minute.
RENEWAL_INTERVAL = 15.0


class Subscription(NamedTuple):
    handler: str
    pattern: str
    queue: str


_subscriptions: dict[str, list[Subscription]] = {}
_renewed_at: WeakKeyDictionary[Session, float] = WeakKeyDictionary()


def subscribe(handler: str, patterns: tuple[str, ...], queue: str) -> None:
    """Replaces the handler's patterns."""
    _subscriptions[handler] = [Subscription(handler, pattern, queue) for pattern in patterns]
    _renewed_at.clear()


def subscriptions() -> list[Subscription]:
    return [each for of_handler in _subscriptions.values() for each in of_handler]


def subscriptions_near(topic: str) -> list[Subscription]:
    """Those worth telling the relay about. It has the last word on what matches."""
    return [each for each in subscriptions() if fnmatchcase(topic, each.pattern)]


def relay(session: Session, *, needed: bool) -> int:
    """Relays a batch of messages if needed, and now and then renews the subscriptions. 0: nothing changed."""
    now = time.monotonic()
    renewing = session not in _renewed_at or now - _renewed_at[session] > RENEWAL_INTERVAL
    if not (needed or renewing):
        return 0
    changes = session.call("relay", {"subscriptions": subscriptions(), "wait": renewing})
    if renewing:
        _renewed_at[session] = now
    return int(changes)


def prune_messages(database: str, ended_before: datetime, limit: int) -> int:
    """Deletes up to `limit` messages whose deliveries had all ended by then. Returns how many."""
    request = {"before": timestamp(ended_before), "limit": limit}
    return int(DjangoSession(database).call("prune_messages", request))
