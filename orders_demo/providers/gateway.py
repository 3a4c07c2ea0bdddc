"""The payment gateway."""

from decimal import Decimal

from orders_demo.providers import simulator

NAME = "gateway"
GOOD_CARD = "good"
DECLINED_CARD = "declined"


class CardDeclined(simulator.ProviderRefusal):
    pass


def charge(card: str, amount: Decimal, *, reference: str, idempotency_key: str) -> str:
    if card == DECLINED_CARD:
        raise CardDeclined(f"The card was declined for {amount}.")
    return simulator.perform(NAME, reference, idempotency_key, amount)


def void(reference: str) -> None:
    simulator.cancel(NAME, reference)
