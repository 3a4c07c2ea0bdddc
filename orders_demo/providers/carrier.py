"""The shipping company."""

from orders_demo.providers import simulator

NAME = "carrier"
UNSERVED_PLACE = "Atlantis"


class Undeliverable(simulator.ProviderRefusal):
    pass


def book(address: str, *, reference: str, idempotency_key: str) -> str:
    if UNSERVED_PLACE.casefold() in address.casefold():
        raise Undeliverable(f"The carrier does not deliver to {UNSERVED_PLACE}.")
    return simulator.perform(NAME, reference, idempotency_key)


def recall(reference: str) -> None:
    simulator.cancel(NAME, reference)
