"""Values to tagged JSON.

JSON's own types are written as they are. Any other is an object with one key that starts with `$`.
"""

import dataclasses
import functools
import json
from base64 import b64encode
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag
from json.encoder import encode_basestring
from math import isfinite
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from django.db.models import Model
from django.utils import functional
from django.utils.safestring import SafeString

from durableflows.codec import classes
from durableflows.codec.parsing import Number
from durableflows.codec.references import ModelReference, clean_pk
from durableflows.codec.refusals import Refusal, too_deep, too_large, unsupported
from durableflows.conf import config
from durableflows.exceptions import UnsupportedValue

WORD = 2**64
# Python may be set to refuse decimal integers from 640 digits on. Hexadecimal has no limit.
DECIMAL_BITS = 2000
FACTORIES = {factory.__name__: factory for factory in (list, dict, set, int, float, str, Decimal)}
CACHED = (functools.cached_property, functional.cached_property)
CONSTANTS = {None: "null", True: "true", False: "false"}

dump = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, allow_nan=False, separators=(",", ":")
).encode


def encode(value: Any, name: str = "value", models: list[Any] | None = None) -> str:
    """The text to store. Each model instance met is appended to `models`."""
    text = _simple(value)
    if text is not None and len(text) <= config().MAX_VALUE_BYTES:
        return text
    encoder = Encoder(models)
    return encoder.text(lambda: encoder.walk(value, 0), name)


def encode_call(args: Sequence[Any], kwargs: Mapping[str, Any], models: list[Any] | None = None) -> str:
    """The text of a call: `[[positional], {keyword}]`."""
    if not kwargs and len(args) < 10:
        parts: list[Any] = [*map(_simple, args)]
        if None not in parts and len(text := f"[[{','.join(parts)}],{{}}]") <= config().MAX_VALUE_BYTES:
            return text
    encoder = Encoder(models)
    return encoder.text(
        lambda: [encoder.items(args, 0, "args[{}]"), encoder.mapping(kwargs, 0, "{}") if kwargs else {}], ""
    )


def _simple(value: Any) -> str | None:
    kind = type(value)
    if kind is int:
        return str(value) if -WORD < value < WORD else None
    if kind is str:
        return encode_basestring(value) if len(value) < 1000 and value.isascii() else None
    return CONSTANTS[value] if value is None or kind is bool else None


def has_surrogate(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return True
    return False


class Encoder:
    """Makes one value's JSON tree. `room` counts down as it goes, so a huge value is refused early."""

    __slots__ = ("max_bytes", "max_depth", "models", "room")

    def __init__(self, models: list[Any] | None = None) -> None:
        limits = config()
        self.models = models
        self.room = self.max_bytes = limits.MAX_VALUE_BYTES
        self.max_depth = limits.MAX_VALUE_DEPTH

    def text(self, make_tree: Callable[[], Any], name: str) -> str:
        try:
            text = dump(make_tree())
            if (len(text) if text.isascii() else len(text.encode())) > self.max_bytes:
                raise too_large()
        except Refusal as refusal:
            raise refusal.error(name) from refusal.__cause__
        except RecursionError:
            raise too_deep().error(name) from None
        return text

    def spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise too_large()

    def walk(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            self.spend(len(value) + 1)
            if value.isascii() or not has_surrogate(value):
                return value
            return {"$str": b64encode(value.encode("utf-8", "surrogatepass")).decode()}
        if kind is dict:
            return self.mapping(value, depth + 1)
        if kind is list:
            return self.items(value, depth + 1)
        if kind is float or kind is Number:
            return value if isfinite(value) else {"$float": repr(float(value))}
        if kind is int:
            self.spend(value.bit_length() // 4)
            return value if value.bit_length() <= DECIMAL_BITS else {"$int": hex(value)}
        if value is None or kind is bool:
            return value
        self.spend(8)
        write = WRITERS.get(kind)
        return write(self, value, depth + 1) if write else self.instance(value, depth + 1)

    def items(self, values: Any, depth: int, step: str = "[{}]") -> list[Any]:
        tree: list[Any] = []
        try:
            if depth > self.max_depth:
                raise too_deep()
            self.spend(len(values) + 1)
            for item in values:
                if type(item) is int and -WORD < item < WORD:
                    tree.append(item)
                else:
                    tree.append(self.walk(item, depth))
        except Refusal as refusal:
            refusal.passed(values, step, len(tree))
            raise
        return tree

    def mapping(self, values: Mapping[Any, Any], depth: int, step: str = "[{!r}]", owner: Any = None) -> Any:
        tree = {}
        key: Any = None
        try:
            if depth > self.max_depth:
                raise too_deep()
            size = 1
            for key in values:
                if type(key) is not str or (not key.isascii() and has_surrogate(key)):
                    break
                size += len(key) + 4
            else:
                if len(values) != 1 or key[:1] != "$":
                    for key, item in values.items():
                        kind = type(item)
                        if kind is str and item.isascii():
                            size += len(item)
                        elif kind is not int or not -WORD < item < WORD:
                            item = self.walk(item, depth)
                        tree[key] = item
                    self.spend(size)
                    return tree
            self.spend(4 * len(values))
            pairs = []
            for key, item in values.items():
                pairs.append([self.walk(key, depth), self.walk(item, depth)])
        except Refusal as refusal:
            refusal.passed(values if owner is None else owner, step, key)
            raise
        return {"$dict": pairs}

    def members(self, values: Iterable[Any], depth: int) -> list[Any]:
        return sorted(self.items(values, depth, "{{...}}"), key=_set_order)

    def instance(self, value: Any, depth: int) -> Any:
        kind: Any = type(value)
        if depth > self.max_depth + 1:
            raise too_deep()
        if registration := classes.registration_of(kind):
            try:
                stored = registration.encode(value)
            except Exception as error:
                raise Refusal(UnsupportedValue, f"made its registered encoder raise {error!r}") from error
            return {"$registered": [classes.name_of(kind), self.walk(stored, depth)]}
        if issubclass(kind, Model):
            return self.model(value, depth)
        if issubclass(kind, Enum):
            # A member is found by its name. Its value is kept for readers that lack the class.
            plain = self.walk(value.value, depth) if type(value.value) in (int, str) else None
            return {"$enum": [self.class_name(kind), None if isinstance(value, Flag) else value.name, plain]}
        if issubclass(kind, functional.LazyObject):
            if value._wrapped is functional.empty:
                value._setup()
            return self.walk(value._wrapped, depth - 1)
        if classes.is_named_tuple(kind):
            return {"$namedtuple": self.record(value, value._asdict(), depth)}
        if dataclasses.is_dataclass(type(value)) and not issubclass(
            kind, BaseException | dict | list | set | str
        ):
            return {"$dataclass": self.record(value, _dataclass_state(value), depth)}
        if classes.is_pydantic(kind):
            state = {name: item for name, item in vars(value).items() if name in type(value).model_fields}
            record = self.record(value, state | (value.__pydantic_extra__ or {}), depth)
            private = self.mapping(value.__pydantic_private__ or {}, depth, ".{}")
            return {"$pydantic": [*record, sorted(value.model_fields_set), private]}
        if classes.is_pydantic(kind, "AnyUrl"):
            return {"$url": [self.class_name(kind), self.walk(str(value), depth)]}
        raise unsupported(value)

    def record(self, value: Any, state: dict[str, Any], depth: int) -> list[Any]:
        return [self.class_name(type(value)), self.mapping(state, depth, ".{}", value)]

    def class_name(self, cls: type) -> str:
        name = classes.name_of(cls)
        self.spend(len(name))
        if classes.is_unlisted(name):
            classes.unlisted[name] = cls
        elif classes.listed_class(name) is not cls:
            raise Refusal(
                UnsupportedValue,
                f"has the class {name}, which its module does not hold under that name, so a worker could "
                "not find it. Define the class at the top of a module, or pass a dict or a tuple",
            )
        return name

    def model(self, instance: Model, depth: int) -> Any:
        if instance._state.adding or instance.pk is None:
            raise Refusal(
                UnsupportedValue,
                f"is an unsaved or deleted {instance._meta.label}. An instance travels as its primary key: "
                "save it first, or pass the fields that you need",
            )
        if self.models is not None:
            self.models.append(instance)
        return {"$model": [instance._meta.label, self.walk(clean_pk(type(instance), instance.pk), 0)]}


def _set_order(tree: Any) -> tuple[int, Any]:
    if type(tree) in (int, float):
        return 0, tree
    return (1, tree) if type(tree) is str else (2, dump(tree))


def _dataclass_state(value: Any) -> dict[str, Any]:
    """The fields, and whatever else `__post_init__` set: it is not run again."""
    state = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if hasattr(value, f.name)}
    for name, item in getattr(value, "__dict__", {}).items():
        if not (name in state or name.startswith("__") or isinstance(getattr(type(value), name, 0), CACHED)):
            state[name] = item
    return state


def _clock(value: datetime | time) -> Any:
    """ISO text, or `[text, fold, zone key, offset name]` where the text does not say it all."""
    zone: Any = value.tzinfo
    key = label = None
    if type(zone) is timezone:
        label = zone.__getinitargs__()[1:] or None  # type: ignore[attr-defined]
    elif isinstance(zone, ZoneInfo) and zone.key:
        key = zone.key
    elif zone is not None and zone.utcoffset(None) is None:
        raise Refusal(
            UnsupportedValue,
            f"has a time zone of type {classes.name_of(type(zone))}. Use zoneinfo.ZoneInfo(key) instead",
        )
    text = value.isoformat()
    return [text, value.fold, key, label and label[0]] if value.fold or key or label else text


def _default_dict(encoder: Encoder, value: defaultdict[Any, Any], depth: int) -> Any:
    factory = value.default_factory
    if factory is not None and factory not in FACTORIES.values():
        raise unsupported(value)
    return {"$defaultdict": [factory and factory.__name__, encoder.mapping(value, depth)]}


def _base64(encoder: Encoder, value: bytes) -> str:
    encoder.spend(len(value))
    return b64encode(value).decode()


WRITERS: dict[type, Callable[[Encoder, Any, int], Any]] = {
    tuple: lambda e, value, depth: {"$tuple": e.items(value, depth)},
    set: lambda e, value, depth: {"$set": e.members(value, depth)},
    frozenset: lambda e, value, depth: {"$frozenset": e.members(value, depth)},
    OrderedDict: lambda e, value, depth: {"$ordereddict": e.mapping(value, depth)},
    Counter: lambda e, value, depth: {"$counter": e.mapping(value, depth)},
    defaultdict: _default_dict,
    bytes: lambda e, value, depth: {"$bytes": _base64(e, value)},
    bytearray: lambda e, value, depth: {"$bytearray": _base64(e, value)},
    SafeString: lambda e, value, depth: {"$safestring": e.walk(str.__str__(value), depth)},
    Decimal: lambda e, value, depth: {"$decimal": e.walk(str(value), depth)},
    UUID: lambda e, value, depth: {"$uuid": str(value)},
    date: lambda e, value, depth: {"$date": value.isoformat()},
    datetime: lambda e, value, depth: {"$datetime": _clock(value)},
    time: lambda e, value, depth: {"$time": _clock(value)},
    timedelta: lambda e, value, depth: {"$timedelta": [value.days, value.seconds, value.microseconds]},
    ModelReference: lambda e, value, depth: {"$model": [value._meta.label, e.walk(value.pk, 0)]},
}
