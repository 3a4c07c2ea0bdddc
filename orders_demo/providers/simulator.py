"""What both providers share: latency, outages, idempotency keys and cancellation."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal

from django.conf import settings
from django.db import transaction

from orders_demo.providers.models import Account, Operation


class ProviderUnavailable(ConnectionError):
    """The request or its answer was lost, so the caller cannot tell whether it took effect."""


class ProviderRefusal(Exception):
    """The provider said no. Asking again will not help."""


def _travel(what: str) -> None:
    time.sleep(random.uniform(0, settings.PROVIDER_LATENCY))
    if random.random() < settings.PROVIDER_FAILURE_RATE / 2:
        raise ProviderUnavailable(f"{what} was lost.")


@contextmanager
def _request(provider: str, reference: str) -> Iterator[Account]:
    _travel(f"The request to the {provider}")
    with transaction.atomic():
        yield Account.objects.select_for_update().get_or_create(provider=provider, reference=reference)[0]
    _travel(f"The {provider}'s answer")


def perform(provider: str, reference: str, idempotency_key: str, amount: Decimal = Decimal(0)) -> str:
    """Record an operation, or find the one with this key. Gives its receipt."""
    with _request(provider, reference) as account:
        if account.cancelled:
            raise ProviderRefusal(f"{reference} has been cancelled.")
        operation, _ = Operation.objects.get_or_create(
            account=account, idempotency_key=idempotency_key, defaults={"amount": amount}
        )
        operation.requests += 1
        operation.save(update_fields=["requests"])
        return str(operation)


def cancel(provider: str, reference: str) -> None:
    """Reverse the reference's operations, and refuse any that is still on its way."""
    with _request(provider, reference) as account:
        account.cancelled = True
        account.save(update_fields=["cancelled"])
