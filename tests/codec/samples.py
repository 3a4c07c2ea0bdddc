"""Types and strategies that the codec's tests share."""

import enum
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import pydantic
from django.contrib.auth.models import User
from django.db import models
from django.utils.safestring import mark_safe
from hypothesis import settings
from hypothesis import strategies as st

from durableflows.codec import ModelReference, register_type

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


class Size(models.TextChoices):
    SMALL = "s"
    LARGE = "l"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: int = 0


@dataclass(frozen=True, slots=True)
class Line:
    sku: str
    price: Decimal


@dataclass
class Box:
    content: Any
    lines: "list[Line]" = field(default_factory=list)


class Invoice(pydantic.BaseModel):
    total: Decimal
    number: int = pydantic.Field(0, alias="invoiceNumber")
    link: pydantic.HttpUrl | None = None


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __repr__(self):
        return f"Money({self.cents})"


register_type(Money, lambda money: money.cents, Money)


def saved(instance):
    instance._state.adding = False
    return instance


texts = st.text(st.characters() | st.sampled_from('\0\ud83d\ude00$"\\'), max_size=8)
zones = st.sampled_from([None, ZoneInfo("Europe/Madrid"), ZoneInfo("UTC")])
atoms = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    texts,
    st.binary(max_size=8),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.dates(),
    st.datetimes(timezones=zones),
    st.times(timezones=zones),
    st.timedeltas(),
    st.sampled_from(["$tuple", "$", Size.SMALL, Access.READ | Access.WRITE, Access(0), Point(1, 2)]),
    st.sampled_from([Line("a", Decimal("1.10")), ModelReference(User, 7), frozenset([1]), mark_safe("<b>")]),
)


def _containers(inner):
    lists, dicts = st.lists(inner, max_size=3), st.dictionaries(texts | atoms, inner, max_size=3)
    wrapped = [dicts.map(kind) for kind in (OrderedDict, lambda items: defaultdict(list, items))]
    return st.one_of(lists, lists.map(tuple), dicts, *wrapped, inner.map(Box), inner.map(Money))


values = st.recursive(atoms | st.just(Counter("aab")), _containers, max_leaves=8)
