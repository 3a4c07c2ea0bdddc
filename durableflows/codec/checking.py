"""Checks a Python value against an annotation, as for the payload of a typed signal."""

import dataclasses
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, Literal

from durableflows.codec import classes
from durableflows.codec.annotations import UNIONS, field_types, is_typed_dict, misfit, required_keys, split
from durableflows.codec.refusals import too_deep
from durableflows.exceptions import InvalidArguments


def check_instance(value: Any, annotation: Any, name: str) -> None:
    """Raises InvalidArguments unless `value`, with all that it holds, is of the annotated type."""
    try:
        _check(value, annotation, name)
    except RecursionError:
        raise too_deep().error(name) from None


def _check(value: Any, annotation: Any, name: str) -> None:
    kind, arguments = split(annotation)
    if kind in UNIONS:
        for option in arguments:
            with suppress(InvalidArguments):
                return _check(value, option, name)
        raise misfit(name, f"must be {annotation}; got a {value.__class__.__name__} that does not fit")
    if kind is Literal:
        if not any(type(value) is type(option) and value == option for option in arguments):
            raise misfit(name, f"must be one of {', '.join(map(repr, arguments))}")
    elif isinstance(kind, type) and kind is not Any:
        if not _is_a(value, kind):
            raise misfit(name, f"must be of type {kind.__name__}; got {value.__class__.__name__}")
        for path, part, part_type in _parts(value, kind, arguments, name):
            _check(part, part_type, path)
    return None


def _is_a(value: Any, kind: type) -> bool:
    if kind in (int, float):
        return isinstance(value, int | kind) and not isinstance(value, bool)
    try:
        return isinstance(value, dict if is_typed_dict(kind) else kind)
    except TypeError:  # a Protocol that cannot be checked
        return True


def _parts(value: Any, kind: type, arguments: tuple[Any, ...], name: str) -> list[tuple[str, Any, Any]]:
    if is_typed_dict(kind):
        types, required = field_types(kind), required_keys(kind)
        for key in (*types, *value):
            if key not in types or (key in required and key not in value):
                raise misfit(f"{name}[{key!r}]", "is missing" if key in types else "is not expected")
        return [(f"{name}[{key!r}]", item, types[key]) for key, item in value.items()]
    if dataclasses.is_dataclass(kind) or classes.is_named_tuple(kind):
        types = field_types(kind)
        keys = getattr(kind, "_fields", None) or [field.name for field in dataclasses.fields(kind)]
        return [
            (f"{name}.{key}", getattr(value, key), types.get(key, Any)) for key in keys if hasattr(value, key)
        ]
    if not arguments or not isinstance(value, Collection):
        return []
    if isinstance(value, Mapping) and len(arguments) == 2:
        pairs = value.items()
        return [(f"{name}[{pair[0]!r}]", pair[side], arguments[side]) for pair in pairs for side in (0, 1)]
    fixed = kind is tuple and arguments[-1] is not ...
    if fixed and len(value) != len(arguments):
        raise misfit(name, f"must have {len(arguments)} items; got {len(value)}")
    return [(f"{name}[{i}]", item, arguments[i if fixed else 0]) for i, item in enumerate(value)]
