"""The workflows and steps that this process knows. A name from the database is only ever looked up here."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured

from durableflows.exceptions import UnknownWorkflow
from durableflows.options import DEFAULT_QUEUE, Options
from durableflows.statuses import RunKind
from durableflows.text import checked_name, suggestion


class Definition:
    """A named function and its options. `declared` are the decorator's; `options` add those of using()."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        kind: RunKind,
        options: Options,
        *,
        atomic: bool = False,
    ) -> None:
        self.function = function
        self.name = default_name(function) if name is None else checked_name(name, "name")
        self.kind = kind
        self.declared = self.options = options
        self.atomic = atomic
        self.is_async = inspect.iscoroutinefunction(function)
        self.signature = inspect.signature(function)
        self.fitting_counts: set[int] = set()  # numbers of positional arguments that are known to bind

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"

    @property
    def queue(self) -> str:
        return self.options.queue or DEFAULT_QUEUE

    def with_options(self, options: Options) -> Self:
        variant = object.__new__(type(self))
        vars(variant).update(vars(self), options=options)
        return variant


_definitions: dict[str, Definition] = {}


def default_name(function: Callable[..., Any]) -> str:
    app = apps.get_containing_app_config(function.__module__)
    return f"{app.label if app else function.__module__}.{function.__name__}"


def _place(definition: Definition) -> str:
    function = inspect.unwrap(definition.function)
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)


def register(definition: Definition) -> None:
    earlier = _definitions.get(definition.name)
    if earlier and (_place(earlier), earlier.atomic) != (_place(definition), definition.atomic):
        raise ImproperlyConfigured(
            f"Two functions are named {definition.name!r}: at {_place(earlier)} and at {_place(definition)}. "
            "Give one of them name=..."
        )
    _definitions[definition.name] = definition


def definitions() -> Mapping[str, Definition]:
    return _definitions


def lookup(name: str) -> Definition:
    try:
        return _definitions[name]
    except KeyError:
        raise UnknownWorkflow(
            f"No workflow or step is named {name!r}. {suggestion(name, _definitions)}"
        ) from None
