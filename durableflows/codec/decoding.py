"""Tagged JSON back to values. A tag only ever makes the kind of object that it names."""

import dataclasses
import json
import sys
from base64 import b64decode
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from django.apps import apps
from django.db.models import Model
from django.utils.safestring import SafeString

from durableflows.codec import classes
from durableflows.codec.encoding import FACTORIES
from durableflows.codec.parsing import refuse_constant
from durableflows.codec.references import ModelReference
from durableflows.exceptions import UndecodableValue

Load = Callable[[type[Model], Any], Any]
Readers = Mapping[str, tuple[Any, Callable[[Any], Any]]]  # tag: the payload's type, and what reads it
MAX_HASH_COLLISIONS = 2000

_plain_decoder = json.JSONDecoder(parse_constant=refuse_constant)


class _LoadFailed(BaseException):
    """Carries the caller's own exception past the handler that reports damage."""


def decode(text: str, load: Load = ModelReference) -> Any:
    """The stored value. `load(model, pk)` makes what each model reference stands for."""
    if '"$' not in text:
        return read(text, _plain_decoder)
    if load is ModelReference or '"$model"' not in text:
        return read(text, _tagged_decoder)

    def load_model(payload: list[Any]) -> Any:
        reference = _reference(payload)
        try:
            return load(reference._meta.model, reference.pk)
        except Exception as error:
            raise _LoadFailed(error) from None

    try:
        return read(text, decoder_for({"$model": (list, load_model)}))
    except _LoadFailed as carrier:
        failure = carrier.args[0]
    raise failure


def decode_call(text: str, load: Load = ModelReference) -> tuple[list[Any], dict[str, Any]]:
    return as_call(decode(text, load))


def as_call(call: Any) -> tuple[list[Any], dict[str, Any]]:
    if type(call) is list and len(call) == 2:
        args, kwargs = call
        if type(args) is list and type(kwargs) is dict and (not kwargs or {*map(type, kwargs)} == {str}):
            return args, kwargs
    raise UndecodableValue("A stored call is damaged: it is not [[arguments], {keyword arguments}].")


def read(text: str, decoder: json.JSONDecoder) -> Any:
    try:
        if text[:1].isspace():
            return decoder.decode(text)
        value, end = decoder.raw_decode(text)  # half the cost of decode() for a small value
        return value if end == len(text) else decoder.decode(text)
    except Exception as error:
        raise UndecodableValue(f"A stored value cannot be read: {str(error)[:500]}.") from error


def decoder_for(overrides: Readers) -> json.JSONDecoder:
    def untag(tree: dict[str, Any]) -> Any:
        if len(tree) != 1:
            return tree
        [(tag, payload)] = tree.items()
        if tag[:1] != "$":
            return tree
        shape, reader = overrides.get(tag) or READERS.get(tag) or (object, None)
        if reader is None:
            raise ValueError(f"the tag {tag!r} is unknown")
        if not isinstance(payload, shape):
            raise ValueError(f"the tag {tag!r} holds a {type(payload).__name__}")
        return reader(payload)

    return json.JSONDecoder(object_hook=untag, parse_constant=refuse_constant)


def hashable(keys: list[Any]) -> list[Any]:
    """Refuses keys made to collide, which would take a set or a dict quadratic time."""
    if len(keys) > MAX_HASH_COLLISIONS and len(keys) - len({*map(hash, keys)}) > MAX_HASH_COLLISIONS:
        raise ValueError("too many keys have the same hash")
    return keys


def _dict(pairs: list[Any]) -> dict[Any, Any]:
    hashable([key for key, _ in pairs])
    return dict(pairs)


def _clock(kind: type[datetime] | type[time], payload: Any) -> datetime | time:
    if type(payload) is str:
        return kind.fromisoformat(payload)
    text, fold, key, label = payload
    value: Any = kind.fromisoformat(text)
    zone = ZoneInfo(key) if key else value.tzinfo if label is None else timezone(value.utcoffset(), label)
    return value.replace(tzinfo=zone, fold=fold)  # type: ignore[no-any-return]


def _reference(payload: list[Any]) -> ModelReference:
    label, pk = payload
    hash(pk)
    return ModelReference(apps.get_model(label), pk)


def _enum(payload: list[Any]) -> Any:
    name, member, value = payload
    cls = classes.find_class(name, lambda cls: issubclass(cls, Enum), "enum")
    if member is None and issubclass(cls, Flag):
        return cls(value)
    if member not in cls.__members__:
        raise LookupError(f"{name} has no member {member!r}. Put it back while runs hold it")
    return cls[member]


def _missing(name: str, field: str) -> LookupError:
    return LookupError(f"{name} was stored without the field {field!r}. Give the new field a default")


def _named_tuple(payload: list[Any]) -> Any:
    name, state = payload
    cls = classes.find_class(name, classes.is_named_tuple, "named tuple")
    state = cls._field_defaults | state
    for field in cls._fields:
        if field not in state:
            raise _missing(name, field)
    return tuple.__new__(cls, [state[field] for field in cls._fields])


def _dataclass(payload: list[Any]) -> Any:
    name, stored = payload
    cls = classes.find_class(name, dataclasses.is_dataclass, "dataclass")
    # No constructor: __post_init__ has run once already, and may not be safe to repeat.
    value, state = object.__new__(cls), {**stored}
    for field in dataclasses.fields(cls):
        if field.name in state:
            object.__setattr__(value, field.name, state.pop(field.name))
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default)
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default_factory())
        elif field.init:
            raise _missing(name, field.name)
    if state and hasattr(value, "__dict__"):
        vars(value).update(state)
    return value


def _pydantic(payload: list[Any]) -> Any:
    name, stored, fields_set, private = payload
    cls = classes.find_class(name, classes.is_pydantic, "pydantic model")
    extra = {**stored}
    state: dict[str, Any] = {}
    for key, field in cls.model_fields.items():
        if key in extra:
            state[key] = extra.pop(key)
        elif field.is_required():
            raise _missing(name, key)
        else:
            state[key] = field.get_default(call_default_factory=True, validated_data=state)
    private, no_default = {**private}, sys.modules["pydantic_core"].PydanticUndefined
    for key, attribute in cls.__private_attributes__.items():
        if key not in private and (attribute.default_factory or attribute.default is not no_default):
            private[key] = (attribute.default_factory or attribute.get_default)()
    value = object.__new__(cls)  # no validation: validators have run once already
    value.__setstate__(
        {
            "__dict__": state,
            "__pydantic_fields_set__": set(fields_set),
            "__pydantic_extra__": extra if cls.model_config.get("extra") == "allow" else None,
            "__pydantic_private__": private if cls.__private_attributes__ else None,
        }
    )
    return value


def _url(payload: list[Any]) -> Any:
    name, text = payload
    return classes.find_class(name, lambda cls: classes.is_pydantic(cls, "AnyUrl"), "URL type")(text)


def _registered(payload: list[Any]) -> Any:
    name, stored = payload
    if name not in classes.registered:
        raise LookupError(f"this process has not called register_type() for {name}")
    return classes.registered[name].decode(stored)


READERS: Readers = {
    "$str": (str, lambda text: b64decode(text, validate=True).decode("utf-8", "surrogatepass")),
    "$int": (str, lambda text: int(text, 16)),
    "$float": (str, float),
    "$dict": (list, _dict),
    "$tuple": (list, tuple),
    "$set": (list, lambda items: set(hashable(items))),
    "$frozenset": (list, lambda items: frozenset(hashable(items))),
    "$ordereddict": (dict, OrderedDict),
    "$counter": (dict, Counter),
    "$defaultdict": (list, lambda pair: defaultdict(pair[0] and FACTORIES[pair[0]], {} | pair[1])),
    "$bytes": (str, lambda text: b64decode(text, validate=True)),
    "$bytearray": (str, lambda text: bytearray(b64decode(text, validate=True))),
    "$safestring": (str, SafeString),
    "$decimal": (str, Decimal),
    "$uuid": (str, UUID),
    "$date": (str, date.fromisoformat),
    "$datetime": (str | list, lambda payload: _clock(datetime, payload)),
    "$time": (str | list, lambda payload: _clock(time, payload)),
    "$timedelta": (list, lambda parts: timedelta(*parts)),
    "$model": (list, _reference),
    "$enum": (list, _enum),
    "$namedtuple": (list, _named_tuple),
    "$dataclass": (list, _dataclass),
    "$pydantic": (list, _pydantic),
    "$url": (list, _url),
    "$registered": (list, _registered),
}
_tagged_decoder = decoder_for({})
