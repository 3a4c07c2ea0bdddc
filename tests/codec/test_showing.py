import ast
import functools
import json
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import User
from django.views.decorators.debug import sensitive_variables
from hypothesis import given

from durableflows.codec import (
    ModelReference,
    call_to_plain,
    encode,
    encode_call,
    show,
    show_call,
    show_plain,
    stored_to_plain,
)
from tests.codec.samples import Box, Line, Size, seeded, values


def test_values_are_shown_exactly_without_their_classes():
    text = encode([Line("\x1b\0", Decimal("1.10")), Size.SMALL, (2**64,), {1: set()}]).replace(
        "samples", "gone"
    )
    assert (
        show(text)
        == r"[Line(sku='\x1b\x00', price=Decimal('1.10')), Size.SMALL, (18446744073709551616,), {1: set()}]"
    )
    assert stored_to_plain(text)[:2] == [{"sku": "\x1b\\x00", "price": "1.10"}, "s"]
    moment = datetime(2030, 1, 1, tzinfo=ZoneInfo("Europe/Madrid"))
    assert show(encode(moment)) == "datetime('2030-01-01T00:00:00+01:00[Europe/Madrid]')"


def test_a_long_value_is_indented_or_cut():
    value = {"rows": [("a" * 120,)] + [{"n": n} for n in range(30)]}
    text = show(encode(value))
    assert ast.literal_eval(text) == value
    assert "\n        {'n': 29},\n" in text
    assert show(encode(value), limit=20) == text[:19] + "…"


@seeded
@given(values)
def test_any_value_can_be_shown(value):
    text = encode(value)
    assert show(text).replace("\n", "").isprintable()
    assert "unreadable" not in show(text) + json.dumps(stored_to_plain(text), allow_nan=False)


def test_calls_are_named_by_the_signature():
    text = encode_call([ModelReference(User, 7)], {"amount": Decimal("1.10")})
    assert show_call(text, lambda user, amount: None) == "user=<auth.User 7>, amount=Decimal('1.10')"
    assert call_to_plain(text, lambda user, amount: None) == {"user": 7, "amount": "1.10"}
    assert call_to_plain(text) == {"args": [7], "kwargs": {"amount": "1.10"}}
    assert call_to_plain(encode_call([1], {})) == [1]


def test_secret_names_are_hidden_at_any_depth():
    text = encode(Box([{"Password": "hunter2", 1: 2}]))
    assert "hunter2" not in show(text) + str(stored_to_plain(text)) + show_plain('[{"token": "hunter2"}]')
    assert "hunter2" in str(stored_to_plain(text, redact=False))


@sensitive_variables("card", "rest")
def marked(card, api_key, amount, *rest):
    raise AssertionError


@sensitive_variables("card", "rest")
async def marked_async(card, api_key, amount, *rest):
    raise AssertionError


@functools.wraps(marked)
def wrapped(*args):
    raise AssertionError


@pytest.mark.parametrize("function", [marked, marked_async, wrapped])
def test_sensitive_parameters_are_hidden(function):
    args = ["hunter2", "hunter2", 10, "hunter2"]
    expected = "card='********', api_key='********', amount=10, '********'"
    assert show_call(encode_call(args, {}), function) == show_plain(json.dumps(args), function) == expected
    assert "hunter2" not in str(call_to_plain(encode_call(args, {}), function))


def test_sensitive_variables_without_names_hides_all():
    function = sensitive_variables()(lambda a, b: None)
    assert call_to_plain(encode_call([1], {"b": 2}), function) == {"a": "********", "b": "********"}


def test_damaged_text_is_not_repeated():
    assert show('{"password": "hunter2') == "<unreadable value>"
