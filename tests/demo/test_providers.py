from decimal import Decimal
from unittest import mock

import pytest

from orders_demo.providers import gateway
from orders_demo.providers.models import Operation
from orders_demo.providers.simulator import ProviderRefusal, ProviderUnavailable

pytestmark = pytest.mark.django_db


def charge(key):
    return gateway.charge(gateway.GOOD_CARD, Decimal("9.50"), reference="order-1", idempotency_key=key)


def test_a_charge_whose_answer_was_lost_is_not_made_again(settings):
    settings.PROVIDER_FAILURE_RATE = 0.5
    with mock.patch("random.random", side_effect=[1, 0, 1, 1]):
        with pytest.raises(ProviderUnavailable, match="answer was lost"):
            charge("a")
        receipt = charge("a")
    assert [(str(each), each.requests) for each in Operation.objects.all()] == [(receipt, 2)]


def test_another_key_charges_again():
    assert charge("a") != charge("b")


def test_a_charge_that_arrives_after_the_void_is_refused():
    gateway.void("order-1")
    with pytest.raises(ProviderRefusal):
        charge("a")
    assert not Operation.objects.exists()
