"""The transaction that background work uses."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connections, transaction

from durableflows.conf import config


@contextmanager
def brief_transaction(database: str) -> Iterator[None]:
    """Waits little for a lock, and the server ends it if this process freezes in it."""
    is_outermost = not connections[database].in_atomic_block
    with transaction.atomic(database):
        if is_outermost:
            with connections[database].cursor() as cursor:
                cursor.execute(
                    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '2s'; "
                    f"SET LOCAL idle_in_transaction_session_timeout = {round(max(config().LEASE, 5) * 1000)}"
                )
        yield
