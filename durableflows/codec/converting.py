"""Plain JSON to the values that annotations ask for. It is repeated on replay, so it reads no state."""

import dataclasses
import json
from collections import Counter, OrderedDict, abc
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum, Flag
from functools import lru_cache
from types import NoneType
from typing import Any, Literal, NamedTuple

from django.core.exceptions import ValidationError
from django.db.models import Model

from durableflows.codec import classes
from durableflows.codec.annotations import (
    UNIONS,
    check_names,
    field_types,
    is_typed_dict,
    misfit,
    parameters_of,
    required_keys,
    split,
)
from durableflows.codec.decoding import hashable
from durableflows.codec.hiding import is_secret_name
from durableflows.codec.parsing import Number
from durableflows.codec.plain import flatten
from durableflows.codec.references import ModelReference, clean_pk
from durableflows.codec.refusals import too_deep
from durableflows.codec.scalars import SCALARS, Hint
from durableflows.exceptions import InvalidArguments

ARRAYS: dict[Any, type] = {list: list, tuple: tuple, set: set, frozenset: frozenset, abc.Set: set}
ARRAYS |= dict.fromkeys([abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable], list)
OBJECTS: dict[Any, type] = {dict: dict, abc.Mapping: dict, abc.MutableMapping: dict}
OBJECTS |= {OrderedDict: OrderedDict, Counter: Counter}

_field_types = lru_cache(maxsize=512)(field_types)


class _Conversion(NamedTuple):
    secret: bool
    # What each union made of each object. Without it, nested unions take exponential time.
    tried: dict[tuple[int, str], tuple[Any, Any]]


_current: ContextVar[_Conversion] = ContextVar("conversion")


def convert(plain: Any, annotation: Any, name: str, *, secret: bool = False) -> Any:
    """The value of `plain` as the annotated type. An error does not quote a `secret` value."""
    token = _current.set(_Conversion(secret, {}))
    try:
        return _convert(plain, annotation, name)
    except RecursionError:
        raise too_deep().error(name) from None
    finally:
        _current.reset(token)


def _seen(plain: Any, name: str) -> str:
    if isinstance(plain, dict | list):
        return "an object" if isinstance(plain, dict) else f"an array of {len(plain)}"
    if name and (_current.get().secret or is_secret_name(name)):
        return "something else"
    text = plain.digits if isinstance(plain, Number) else json.dumps(flatten(plain, redact=False))
    return text if len(text) <= 60 else f"{text[:57]}..."


def _expected(what: str, plain: Any, name: str, hint: object = "") -> InvalidArguments:
    return misfit(name, f"must be {what}; got {_seen(plain, name)}{f': {hint}' if hint else ''}")


def _as_is(plain: Any) -> Any:
    if isinstance(plain, dict):
        return {key: _as_is(item) for key, item in plain.items()}
    if isinstance(plain, list):
        return [_as_is(item) for item in plain]
    return float(plain) if isinstance(plain, Number) else plain


def _convert(plain: Any, annotation: Any, name: str) -> Any:
    if type(plain) is annotation and annotation in (str, int, bool):
        return plain
    kind, arguments = split(annotation)
    if kind in UNIONS:
        return _union(plain, arguments, name)
    if kind is Literal:
        return _choice(plain, [(option, getattr(option, "value", option)) for option in arguments], name)
    if kind in (Any, object) or not isinstance(kind, type):
        return _as_is(plain)
    if kind is NoneType:
        return _choice(plain, [(None, None)], name)
    if kind in SCALARS:
        what, reader = SCALARS[kind]
        try:
            return reader(plain)
        except (ValueError, ArithmeticError) as error:
            raise _expected(what, plain, name, error if isinstance(error, Hint) else "") from None
    if kind in ARRAYS:
        return _array(plain, kind, arguments, name)
    if kind in OBJECTS:
        return _object(plain, kind, arguments, name)
    return _instance(plain, kind, name)


def _union(plain: Any, options: tuple[Any, ...], name: str) -> Any:
    if plain is None and NoneType in options:
        return None
    if not isinstance(plain, dict | list) or (len(options) == 2 and NoneType in options):
        return _first_fit(plain, options, name)
    tried, key = _current.get().tried, (id(plain), name + repr(options))
    if key not in tried:
        try:
            tried[key] = plain, _first_fit(plain, options, name)
        except InvalidArguments as error:
            tried[key] = plain, error
    if isinstance(outcome := tried[key][1], InvalidArguments):
        raise outcome
    return outcome


def _first_fit(plain: Any, options: tuple[Any, ...], name: str) -> Any:
    # The option that JSON's own type matches goes first: "7" stays text in `int | str`.
    own = float if isinstance(plain, float) else type(plain)
    errors = []
    for option in sorted(options, key=lambda option: option is not own):
        if option is not NoneType:
            try:
                return _convert(plain, option, name)
            except InvalidArguments as error:
                errors.append(error)
    if len(errors) == 1:
        raise errors[0]
    raise misfit(
        name, f"fits none of its types: {' '.join(str(error)[:300] for error in errors)}".rstrip(".")
    )


def _choice(plain: Any, options: list[tuple[Any, Any]], name: str) -> Any:
    for option, spelling in options:
        if spelling == plain and isinstance(spelling, bool) == isinstance(plain, bool):
            return option
    if isinstance(plain, str):
        typed = plain.strip().casefold()
        near = {option for option, spelling in options if str(spelling).casefold() == typed} - {None}
        if len(near) == 1:
            return near.pop()
    spellings = dict.fromkeys(_seen(spelling, "") for _, spelling in options[:20])
    raise _expected(f"{'one of ' if len(options) > 1 else ''}{', '.join(spellings)}", plain, name)


def _array(plain: Any, kind: Any, arguments: tuple[Any, ...], name: str) -> Any:
    fixed = kind is tuple and arguments and arguments[-1] is not ...
    if not isinstance(plain, list) or (fixed and len(plain) != len(arguments)):
        raise _expected(f"an array of {len(arguments)}" if fixed else "an array", plain, name)
    each = arguments[0] if arguments else Any
    items = [_convert(item, arguments[i] if fixed else each, f"{name}[{i}]") for i, item in enumerate(plain)]
    if ARRAYS[kind] in (list, tuple):
        return ARRAYS[kind](items)
    try:
        return ARRAYS[kind](hashable([*{repr(item): item for item in items}.values()]))
    except (TypeError, ValueError) as error:
        raise misfit(name, f"cannot be a set: {error}") from None


def _object(plain: Any, kind: Any, arguments: tuple[Any, ...], name: str) -> Any:
    if not isinstance(plain, dict):
        raise _expected("an object", plain, name)
    key_type, item_type = (*arguments, Any, Any)[:2]
    keys, items = [], []
    for key, item in plain.items():
        path = f"{name}[{str(key)[:60]!r}]"
        spelt = key
        if split(key_type)[0] is tuple:  # JSON's keys are text, so to_plain wrote the array out
            with suppress(ValueError):
                spelt = json.loads(key)
        keys.append(_convert(spelt, key_type, path))
        items.append(_convert(item, item_type, path))
    try:
        converted = dict(zip(hashable(keys), items, strict=True))
    except (TypeError, ValueError) as error:
        raise misfit(name, f"has unusable keys: {error}") from None
    if len(converted) < len(keys):
        raise misfit(name, "has two keys that mean the same")
    return OBJECTS[kind](converted)


def _instance(plain: Any, cls: Any, name: str) -> Any:
    if registration := classes.registration_of(cls):
        return _built(lambda: registration.decode(_as_is(plain)), cls, name)
    if issubclass(cls, Model):
        return _reference(plain, cls, name)
    if issubclass(cls, Flag) and type(plain) is int:
        return _built(lambda: cls(plain), cls, name)
    if issubclass(cls, Enum):
        values = [(member, member.value) for member in cls]
        with suppress(InvalidArguments):
            return _choice(plain, values, name)
        return _choice(plain, values + [(member, key) for key, member in cls.__members__.items()], name)
    if classes.is_pydantic(cls):
        return _built(lambda: _validated(plain, cls), cls, name)
    if classes.is_pydantic(cls, "AnyUrl"):
        return _built(lambda: cls(plain), cls, name)
    if is_typed_dict(cls):
        return _fields(plain, _field_types(cls), sorted(required_keys(cls)), name)
    if dataclasses.is_dataclass(cls) or classes.is_named_tuple(cls):
        return _record(plain, cls, name)
    with suppress(TypeError):  # a Protocol may refuse the question
        if not isinstance(plain, cls):
            raise misfit(name, f"is a {cls.__qualname__}, which JSON cannot give. Use register_type()")
    return _as_is(plain)


def _record(plain: Any, cls: Any, name: str) -> Any:
    parameters, types = parameters_of(cls), _field_types(cls)
    if isinstance(plain, list) and issubclass(cls, tuple) and len(plain) <= len(parameters):
        plain = dict(zip(parameters, plain, strict=False))
    if isinstance(plain, dict) and dataclasses.is_dataclass(cls):
        derived = {field.name for field in dataclasses.fields(cls) if not field.init}
        plain = {key: item for key, item in plain.items() if key not in derived}
    required = [key for key, parameter in parameters.items() if parameter.default is parameter.empty]
    fields = _fields(plain, {key: types.get(key, Any) for key in parameters}, required, name)
    return _built(lambda: cls(**fields), cls, name)


def _fields(plain: Any, types: dict[str, Any], required: list[str], name: str) -> dict[str, Any]:
    if not isinstance(plain, dict):
        raise _expected(f"an object with {', '.join(types)}", plain, name)
    check_names(plain, types, required, f"{name}.")
    return {key: _convert(item, types[key], f"{name}.{key}") for key, item in plain.items()}


def _built(build: Callable[[], Any], cls: type, name: str) -> Any:
    try:
        return build()
    except Exception as error:
        why = str(error)
        if type(error).__module__.startswith("pydantic") and hasattr(error, "errors"):
            # Its own text repeats the input, secrets included.
            why = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
        raise misfit(name, f"is not a valid {cls.__name__}: {why[:500].rstrip('.')}") from None


def _validated(plain: Any, cls: Any) -> Any:
    with suppress(ValueError):
        return cls.model_validate(plain, by_name=True)  # only this way keeps a Decimal's digits
    return cls.model_validate_json(json.dumps(plain), by_name=True)  # only here a strict model reads dates


def _reference(plain: Any, model: type[Model], name: str) -> ModelReference:
    parts = plain if isinstance(plain, list) else [plain]
    composite = hasattr(model._meta.pk, "fields")
    if composite == isinstance(plain, list) and all(type(p) is int or type(p) is str for p in parts):
        with suppress(ValidationError, ValueError):
            if not any("\0" in part or not part.encode() for part in map(str, parts)):
                return ModelReference(model, clean_pk(model, plain))
    raise _expected(f"the primary key of a {model._meta.label}", plain, name)
