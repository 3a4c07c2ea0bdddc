import copy
import json
import math
import os
import pickle
import subprocess
import sys
import tracemalloc
from collections import defaultdict, namedtuple
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from django.contrib.auth.models import Group, User
from django.db import connection, models
from django.test.utils import isolate_apps
from django.utils.functional import SimpleLazyObject
from django.utils.translation import gettext_lazy
from hypothesis import given

from durableflows.codec import (
    ModelReference,
    canonical,
    decode,
    decode_call,
    digest,
    encode,
    encode_call,
    encode_error,
    to_plain,
)
from durableflows.exceptions import UndecodableValue, UnsupportedValue, UsageError, ValueTooLarge
from tests.codec.samples import Box, Invoice, Line, Point, Size, saved, seeded, values


@seeded
@given(values)
def test_a_value_comes_back_the_same(value):
    text = encode(value)
    assert b"\0" not in text.encode()
    back = decode(text)
    assert (type(back), repr(back)) == (type(value), repr(value))
    assert repr(decode_call(encode_call([value], {"a": value}))) == repr(([value], {"a": value}))
    assert canonical(encode(back)) == canonical(text)


@pytest.mark.parametrize(
    "value",
    [
        pytest.param(-(10**5000), id="huge"),
        2**64,
        "\ud83d\ude00",
        {"\ud800": 1},
        {"$decimal": "1"},
        {"$dict": [[1, 2]]},
        {1, "a", (2,)},
        bytearray(b"a"),
        Invoice(total=Decimal("1.10"), invoiceNumber=3, link="https://example.com/a"),
    ],
)
def test_awkward_values(value):
    back = decode(encode(value))
    assert back == value
    assert type(back) is type(value)


def test_floats_and_clocks_keep_their_details():
    assert math.copysign(1, decode(encode(-0.0))) == -1
    assert math.isnan(decode(encode([math.nan]))[0])
    for zone in (ZoneInfo("Europe/Madrid"), UTC, timezone(timedelta(hours=1), "CET")):
        moment = datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=zone)
        assert repr(decode(encode(moment))) == repr(moment)


def test_plain_json_is_stored_as_it_is():
    assert encode({"b": [1, 2.5, None, True], "a": "é"}) == '{"b":[1,2.5,null,true],"a":"é"}'


@pytest.mark.django_db
def test_postgresql_takes_the_text_and_the_plain_form():
    value = {"a\0\ud800": ["\0", "\ud83d\ude00", math.nan, 10**5000]}
    texts = [
        encode(value),
        encode_error(ValueError("\0\ud800")),
        json.dumps(to_plain(value), allow_nan=False),
    ]
    with connection.cursor() as cursor:
        cursor.execute("SELECT %s::text, %s::jsonb ->> 'message', %s::jsonb", texts)
        assert cursor.fetchone()[:2] == (texts[0], r"\x00\ud800")


def test_sets_encode_alike_in_every_process():
    program = (
        "from django.conf import settings; settings.configure(); from durableflows.codec import encode;"
        "print(encode({*'abcdefgh', frozenset('xyz'), ('a', None)}))"
    )
    env = os.environ | {"PYTHONHASHSEED": "1"}
    there = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
    assert there.strip() == encode({*"abcdefgh", frozenset("xyz"), ("a", None)})


def test_canonical_ignores_order_but_not_type():
    one = encode_call([{1: 2, 3: {"x": 1, "y": 2}}], {"a": 1, "b": 2})
    other = encode_call([{3: {"y": 2, "x": 1}, 1: 2}], {"b": 2, "a": 1})
    assert one != other
    assert digest(one) == digest(other)
    different = [1, 1.0, True, "1", Decimal(1), [1], (1,), {1}, [1, 2], [2, 1]]
    assert len({digest(encode(value)) for value in different}) == len(different)


class Text(str):
    pass


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        (object(), "register_type"),
        (Text("a"), "plain str"),
        (gettext_lazy("Yes"), "str(value)"),
        (defaultdict(lambda: 1), "plain dict"),
        (namedtuple("Row", "a")(1), "top of a module"),
        (User(pk=3), "save it first"),
        (User.objects.all(), "list of its rows"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_refusal_names_the_path(value, advice):
    with pytest.raises(UnsupportedValue) as caught:
        encode({"items": [0, Line("a", value)]}, "result")
    assert caught.value.field == "result['items'][1].price"
    assert advice in str(caught.value)


def test_a_refusal_names_the_argument():
    with pytest.raises(UnsupportedValue, match=r"^args\[1\] "):
        encode_call([1, object()], {})
    with pytest.raises(UnsupportedValue, match=r"^order\[0\] "):
        encode_call([], {"order": [object()]})


def test_a_cycle_is_refused():
    box = Box([])
    box.content.append(box)
    with pytest.raises(UnsupportedValue, match=r"^value.content\[0\] contains itself"):
        encode(box)


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {1: v}, lambda v: (v,), Point])
def test_the_depth_limit_is_exact(wrap):
    value = 1
    for _ in range(100):
        value = wrap(value)
    assert decode_call(encode_call([value], {}))[0] == [decode(encode(value))] == [value]
    with pytest.raises(ValueTooLarge, match="100 levels"):
        encode(wrap(value))


def test_the_size_limit_is_exact_and_counts_bytes(settings):
    settings.DURABLEFLOWS = {"MAX_VALUE_BYTES": 100}
    for fits in ("a" * 98, "é" * 49, [{"a": 1}] * 12):
        assert decode(encode(fits)) == fits
        with pytest.raises(ValueTooLarge, match="MAX_VALUE_BYTES"):
            encode(fits + fits[:1])


@pytest.mark.parametrize("leaf", [None, "a" * 1000, 10**500, b"a" * 1000, {"a" * 1000: 1}], ids=type)
def test_a_shared_reference_bomb_is_refused_in_bounded_memory(settings, leaf):
    settings.DURABLEFLOWS = {"MAX_VALUE_BYTES": 20_000}
    for _ in range(30):
        leaf = [leaf] * 10
    tracemalloc.start()
    try:
        with pytest.raises(ValueTooLarge):
            encode(leaf)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_post_init_is_not_repeated_and_its_work_is_kept():
    @dataclass
    class Price:
        cents: int

        def __post_init__(self):
            self.cents *= 100
            self.label = "set"

    assert vars(decode(encode(Price(2)))) == {"cents": 200, "label": "set"}


def test_a_pydantic_model_gains_defaults_and_keeps_extras():
    class Note(pydantic.BaseModel, extra="allow"):
        text: str = "new"
        _seen: list = pydantic.PrivateAttr(default_factory=list)
        _count: int = 3
        _unset: int

    note = Note(other=(1,))
    assert decode(encode(note)) == note
    older = json.loads(encode(note))
    older["$pydantic"][1].pop("text")
    older["$pydantic"][3].clear()
    assert decode(json.dumps(older)) == note


def test_a_new_field_needs_a_default():
    assert decode('{"$dataclass":["tests.codec.samples:Box",{"content":1}]}') == Box(1)
    with pytest.raises(UndecodableValue, match="'price'"):
        decode('{"$dataclass":["tests.codec.samples:Line",{"sku":"a"}]}')


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1 2",
        "NaN",
        '{"$nothing":1}',
        '{"$bytes":5}',
        '{"$set":[[]]}',
        '{"$model":["no.Such",1]}',
        '{"$dataclass":["this:Zen",{}]}',
        '{"$dataclass":["threading:Thread",{}]}',
        '{"$enum":["builtins:dict","a",1]}',
        '{"$registered":["builtins:print","a"]}',
        '{"$datetime":["2030-01-01T00:00:00",0,"../x",null]}',
        pytest.param("[" * 100_000, id="deep"),
        pytest.param(json.dumps({"$set": [n * (2**61 - 1) for n in range(50_000)]}), id="collisions"),
    ],
)
def test_damage_is_reported_and_nothing_is_imported(text):
    with pytest.raises(UndecodableValue):
        decode(text)
    assert "this" not in sys.modules


def test_instances_travel_as_references():
    user, met = saved(User(pk="7")), []
    text = encode(Box([user, SimpleLazyObject(lambda: user), Size.SMALL]), models=met)
    assert [instance is user for instance in met] == [True, True]
    reference = decode(text).content[0]
    assert (reference.pk, reference.id, repr(reference)) == (7, 7, "<auth.User 7>")
    assert encode(decode(text)) == text
    assert decode(text, lambda model, pk: (model, pk)).content[0] == (User, 7)


def test_an_error_from_load_passes_through():
    error = User.DoesNotExist()

    def load(model, pk):
        raise error

    with pytest.raises(User.DoesNotExist) as caught:
        decode_call(encode_call([ModelReference(User, 1)], {}), load)
    assert caught.value is error
    assert error.__context__ is None


def test_a_reference_has_only_its_key():
    reference = ModelReference(User, 7)
    assert reference == copy.deepcopy(reference) == pickle.loads(pickle.dumps(reference)) == User(pk=7)
    assert reference != ModelReference(Group, 7)
    assert len({reference, copy.copy(reference)}) == 1
    assert isinstance(reference, User)
    for misuse in (lambda: getattr(reference, "email", ""), lambda: setattr(reference, "pk", 1)):
        with pytest.raises(UsageError, match="in the step"):
            misuse()


@isolate_apps("tests.app")
def test_other_kinds_of_primary_key():
    class Ticket(models.Model):
        code = models.UUIDField(primary_key=True)

        class Meta:
            app_label = "app"

    class Proxy(Ticket):
        class Meta:
            app_label = "app"
            proxy = True

    class Child(Ticket):
        class Meta:
            app_label = "app"

    class Seat(models.Model):
        pk = models.CompositePrimaryKey("row", "ticket")
        row = models.IntegerField()
        ticket = models.ForeignKey(Ticket, models.CASCADE)

        class Meta:
            app_label = "app"

    code = UUID(int=5)
    assert encode(saved(Proxy(code=str(code)))) == encode(ModelReference(Proxy, code))
    assert ModelReference(Proxy, code) == ModelReference(Ticket, code)
    assert ModelReference(Child, code).code == code
    seat = ModelReference(Seat, (2, code))
    assert encode(saved(Seat(row=2, ticket_id=code))) == encode(seat)
    assert (seat.row, seat.ticket_id) == (2, code)
