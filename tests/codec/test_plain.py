from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from django.contrib.auth.models import User
from django.utils import timezone
from django.views.decorators.debug import sensitive_variables

from durableflows.codec import (
    ModelReference,
    check_instance,
    convert,
    convert_call,
    encode,
    parse_plain,
    to_plain,
)
from durableflows.exceptions import InvalidArguments, InvalidValue, ValueTooLarge
from tests.codec.samples import Access, Box, Invoice, Line, Money, Point, Size


class Address(TypedDict):
    since: date
    floor: "NotRequired[int]"


FITS = [
    ("19.990000000000000001", Decimal, Decimal("19.990000000000000001")),
    ('" 19.90 "', Decimal | None, Decimal("19.90")),
    ("[19.99]", Any, [19.99]),
    ("2", float, 2.0),
    ('"7"', Annotated[int, "note"], 7),
    ('"7"', int | str, "7"),
    ("1.5", Decimal | float, 1.5),
    ("null", int | None, None),
    ('"b"', Literal["a", "b"], "b"),
    (f'"{UUID(int=10).hex.upper()}"', UUID, UUID(int=10)),
    *[
        (f'"{text}"', date, date(2024, 1, 31))
        for text in (
            "2024-01-31",
            "2024/1/31",
            "31.01.2024",
            "1/31/2024",
            "31 Jan 2024",
            "January 31st, 2024",
        )
    ],
    ('"2024-01-31T14:30:00Z"', datetime, datetime(2024, 1, 31, 14, 30, tzinfo=UTC)),
    ('"Wed, 31 Jan 2024 14:30:00 GMT"', datetime, datetime(2024, 1, 31, 14, 30, tzinfo=UTC)),
    ('"2:30 PM"', time, time(14, 30)),
    *[(text, timedelta, timedelta(minutes=90)) for text in ("5400", '"PT1H30M"', '"01:30:00"', '"1h 30m"')],
    ('"s"', Size, Size.SMALL),
    ('"large"', Size, Size.LARGE),
    ("3", Access, Access.READ | Access.WRITE),
    ('"AP8="', bytes, b"\0\xff"),
    ('[1, "a"]', tuple[int, str], (1, "a")),
    ("[1, 1]", frozenset[int], frozenset([1])),
    ('{"1": [2.10]}', dict[int, list[Decimal]], {1: [Decimal("2.10")]}),
    ('{"since": "2024-01-31"}', Address, {"since": date(2024, 1, 31)}),
    ("[1]", Point, Point(1)),
    ('{"content": 1, "lines": [{"sku": "a", "price": 1.10}]}', Box, Box(1, [Line("a", Decimal("1.10"))])),
    ('{"total": 1.10, "invoiceNumber": 2}', Invoice, Invoice(total=Decimal("1.10"), invoiceNumber=2)),
    ('{"total": 0.12345678901234567891}', Invoice, Invoice(total=Decimal("0.12345678901234567891"))),
    ('"7"', User, ModelReference(User, 7)),
    ("5", Money, Money(5)),
]


@pytest.mark.parametrize(("text", "annotation", "expected"), FITS)
def test_json_is_converted_and_to_plain_is_the_inverse(text, annotation, expected):
    value = convert(parse_plain(text), annotation, "a")
    assert encode(value) == encode(expected)
    assert repr(convert(to_plain(value), annotation, "a")) == repr(expected)
    check_instance(value, annotation, "a")


@pytest.mark.parametrize(
    ("text", "annotation", "cause"),
    [
        ('"01/02/2024"', date, "ambiguous"),
        ('"01/02/2024 10:00"', datetime | None, "ambiguous"),
        ('"2023-02-29"', date, "day"),
        ('"1,5"', Decimal, "decimal point"),
        ('"NaN"', Decimal, "finite"),
        ("1e999999999", int, "size"),
        ("1e999", float, "too large"),
        ("1e30", timedelta, "duration"),
        ('"1,000"', timedelta, "thousands separator"),
        ('"3 600"', timedelta, "thousands separator"),
        ('"1 day 2:30"', timedelta, "ambiguous"),
        ("true", int, "whole number"),
        ("1.5", int, "whole number"),
        ("true", Literal[1], "must be 1"),
        ("null", str, "text"),
        ('"m"', Size, '"s", "l"'),
        ("1.5", User, "primary key"),
        ('"x"', User, "primary key"),
        ("[1]", tuple[int, int], "array of 2"),
        ('{"1": 1, "01": 2}', dict[int, int], "two keys"),
        ('{"contnet": 1}', Box, "Did you mean 'content'"),
        ('{"content": 1, "lines": [{"sku": "a"}]}', Box, "a.lines[0].price is missing"),
        ("{}", Invoice, "total: Field required"),
    ],
)
def test_a_misfit_names_the_argument_and_the_cause(text, annotation, cause):
    with pytest.raises(InvalidArguments) as caught:
        convert(parse_plain(text), annotation, "a")
    assert caught.value.field == "a"
    assert cause in str(caught.value)


def test_a_naive_datetime_gets_the_default_zone_not_the_active_one(settings):
    settings.TIME_ZONE = "Europe/Madrid"
    with timezone.override("Asia/Tokyo"):
        assert convert("2024-01-31 9:30", datetime, "a").tzinfo == ZoneInfo("Europe/Madrid")
    settings.USE_TZ = False
    assert convert("2024-01-31 9:30", datetime, "a") == datetime(2024, 1, 31, 9, 30)


def order(total: "Decimal", /, note: "Unknown | None" = None, *, days: "dict[date, Unknown]" = ()):  # noqa: F821
    pass


def test_calls():
    assert convert_call(order, ["1.10", 2]) == ([Decimal("1.10"), 2], {})
    assert convert_call(order, {"total": 1, "days": {"2024-01-31": 1}}) == (
        [1],
        {"days": {date(2024, 1, 31): 1}},
    )
    assert convert_call(lambda: None, None) == ([], {})
    assert convert_call(lambda *a, **k: None, {"x": None, "y": 1}) == ([], {"x": None, "y": 1})
    assert convert_call(lambda a, *rest: None, [1, 2, 3]) == ([1, 2, 3], {})


@pytest.mark.parametrize(
    ("plain", "field"),
    [(None, "total"), (["x"], "total"), ({"total": 1, "nite": 2}, "nite"), ([1, 2, 3], ""), (7, "")],
)
def test_a_call_that_does_not_fit(plain, field):
    with pytest.raises(InvalidArguments) as caught:
        convert_call(order, plain)
    assert caught.value.field == field


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        ({"sku": "a"}, Line),
        (Box(1, [Line("a", 1.1)]), Box),
        (True, int),
        ("a", int | None),
        ({}, Address),
        ({"a": "b"}, dict[str, int]),
        ((1,), tuple[int, int]),
    ],
)
def test_check_instance_refuses(value, annotation):
    with pytest.raises(InvalidArguments, match=r"^payload"):
        check_instance(value, annotation, "payload")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_editors_save_it(encoding):
    text = '{\r\n"a": "é"}\r\n'
    assert parse_plain(text.encode(encoding)) == parse_plain("\ufeff" + text) == {"a": "é"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{\n 'a': 1}", "line 2, column 2: text goes in straight double quotes"),
        ("[1,]", "comma"),
        ("[True]", "true, false or null"),
        ("[NaN]", "NaN"),
        (" ", "empty"),
        (b'"\xe9"', "UTF-8"),
        pytest.param("1" * 5000, "digits", id="long number"),
    ],
)
def test_bad_json_names_the_cause(text, cause):
    with pytest.raises(InvalidValue, match=cause):
        parse_plain(text)


def test_json_past_a_limit():
    assert parse_plain("[" * 100 + "]" * 100)
    for text in ("[" * 101 + "]" * 101, "[" * 100_000, " " * 3_000_000):
        with pytest.raises(ValueTooLarge):
            parse_plain(text)


@dataclass
class Either:
    inner: "Either | Neither | int"


@dataclass
class Neither:
    inner: "Either | Neither | int"


def test_nested_unions_are_refused_quickly():
    with pytest.raises(InvalidArguments):
        convert(parse_plain('{"inner":' * 90 + "null" + "}" * 90), Either, "a")


def test_a_strict_pydantic_model_reads_json_spellings():
    class Strict(pydantic.BaseModel, strict=True):
        day: date

    assert convert({"day": "2024-01-31"}, Strict, "a").day == date(2024, 1, 31)


def test_a_misfit_does_not_quote_a_secret():
    @sensitive_variables("pin")
    def pay(pin: int = 0, token: int = 0):
        pass

    for name in ("pin", "token"):
        with pytest.raises(InvalidArguments, match="got something else"):
            convert_call(pay, {name: "hunter2"})


def test_keys_that_json_cannot_tell_apart_are_all_kept():
    assert to_plain({1: "a", "1": "b"}) == [[1, "a"], ["1", "b"]]
