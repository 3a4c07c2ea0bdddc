"""Plain JSON as the arguments of a function."""

import inspect
from collections.abc import Callable
from typing import Any

from durableflows.codec.annotations import check_names, parameters_of, resolve
from durableflows.codec.converting import convert
from durableflows.codec.hiding import secret_test
from durableflows.exceptions import InvalidArguments


def convert_call(function: Callable[..., Any], plain: Any) -> tuple[list[Any], dict[str, Any]]:
    """An object is keyword arguments, an array is positional ones, and null is none."""
    if plain is not None and not isinstance(plain, dict | list):
        raise InvalidArguments("The arguments must be a JSON object or array. Put a single one in [ ].")
    parameters, owner = parameters_of(function).values(), inspect.unwrap(function)
    is_secret = secret_test(function)
    types = {p.name: resolve(p.annotation, owner) for p in parameters}
    more = {p.kind: p.name for p in parameters if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    named = [p for p in parameters if p.kind not in more]
    required = [p.name for p in named if p.default is p.empty]
    if isinstance(plain, list):
        names = [p.name for p in named if p.kind is not p.KEYWORD_ONLY]
        if len(plain) > len(names):
            if inspect.Parameter.VAR_POSITIONAL not in more:
                raise InvalidArguments(f"Expected at most {len(names)} arguments {names}; got {len(plain)}.")
            names += [more[inspect.Parameter.VAR_POSITIONAL]] * (len(plain) - len(names))
        check_names(set(names[: len(plain)]), None, required, "")
        return [
            convert(item, types[name], name, secret=is_secret(name))
            for item, name in zip(plain, names, strict=False)
        ], {}
    known = {p.name: types[p.name] for p in named}
    rest = more.get(inspect.Parameter.VAR_KEYWORD, "")
    check_names(plain or {}, None if rest else known, required, "")
    kwargs = {
        name: convert(item, known.get(name, types.get(rest, Any)), name, secret=is_secret(name))
        for name, item in (plain or {}).items()
    }
    return [kwargs.pop(p.name, p.default) for p in named if p.kind is p.POSITIONAL_ONLY], kwargs
