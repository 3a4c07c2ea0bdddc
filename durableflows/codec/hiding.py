"""Which names hold secrets, by Django's own rules for its error reports."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from django.views.debug import SafeExceptionReporterFilter, get_default_exception_reporter_filter
from django.views.decorators import debug

from durableflows.codec.annotations import parameters_of

HIDDEN = "********"
EVERYTHING = "__ALL__"


def is_secret_name(name: object) -> bool:
    default = SafeExceptionReporterFilter.hidden_settings  # a project's own filter need not have one
    pattern = getattr(get_default_exception_reporter_filter(), "hidden_settings", default)
    return isinstance(name, str) and bool(pattern.search(name))


def sensitive_names(function: Any) -> set[str]:
    """The names given to @sensitive_variables, which publishes them only once it has been called."""
    names: set[str] = set()
    layers: list[Any] = []
    layers.append(inspect.unwrap(function, stop=lambda layer: layers.append(layer)))
    for layer in layers:
        if (code := getattr(layer, "__code__", None)) is None:
            continue
        if code.co_name == "sensitive_variables_wrapper":
            names.update(inspect.getclosurevars(layer).nonlocals["variables"] or [EVERYTHING])
        # A coroutine function is not wrapped: Django files it under its place in the source.
        place = hash(f"{code.co_filename}:{code.co_firstlineno}")
        marked = debug.coroutine_functions_to_sensitive_variables.get(place, ())
        names.update([marked] if marked == EVERYTHING else marked)
    return names


def secret_test(function: Any) -> Callable[[object], bool]:
    """Tells whether a parameter or variable of `function` holds a secret."""
    marked = sensitive_names(function)
    return lambda name: EVERYTHING in marked or name in marked or is_secret_name(name)


def named_arguments(
    args: Sequence[Any], kwargs: dict[str, Any], function: Any, redact: bool
) -> list[tuple[str | None, Any]]:
    """Each argument with its parameter's name, where that is known, and with secrets replaced."""
    try:
        parameters = list(parameters_of(function).values())
    except (TypeError, ValueError):
        parameters = []
    positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = {p.kind: p.name for p in parameters}
    is_secret = secret_test(function) if redact else lambda name: False
    named: list[tuple[str | None, Any]] = []
    for index, value in enumerate(args):
        name = positional[index] if index < len(positional) else None
        hide = is_secret(name or rest.get(inspect.Parameter.VAR_POSITIONAL))
        named.append((None if name in kwargs else name, HIDDEN if hide else value))
    declared = {p.name for p in parameters}
    for name, value in kwargs.items():
        hide = is_secret(name) or (
            name not in declared and is_secret(rest.get(inspect.Parameter.VAR_KEYWORD))
        )
        named.append((name, HIDDEN if hide else value))
    return named
