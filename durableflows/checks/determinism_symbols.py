"""What a name in workflow code stands for, as far as can be told without running or importing anything."""

import inspect
import random
import sys
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

from django.core.cache import cache
from django.db import connection
from django.db.models import Manager, Model, QuerySet
from django.db.models.manager import ManagerDescriptor

from durableflows.codec.annotations import UNIONS, annotations_of, resolve, split
from durableflows.registry import Definition

MISSING: Any = object()
PROXIES = {id(cache): "django.core.cache.cache", id(connection): "django.db.connection"}


@dataclass(frozen=True)
class Symbol:
    names: frozenset[str] = frozenset()  # the dotted names that it goes by
    value: Any = MISSING  # the object itself, where it exists already
    kind: type = object  # the class that it is an instance of

    def is_a(self, *kinds: type) -> bool:
        return issubclass(self.kind, kinds)

    @property
    def is_set(self) -> bool:
        return self.is_a(set, frozenset)

    @property
    def is_query(self) -> bool:
        return self.is_a(Manager, ManagerDescriptor, QuerySet)

    @property
    def is_reference(self) -> bool:
        return self.is_a(Model) and self.value is MISSING


UNKNOWN = Symbol()
A_SET = Symbol(kind=set)


def _dotted(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}"


def symbol_of(value: Any) -> Symbol:
    kind = type(value)  # not isinstance, which would wake a lazy object
    if issubclass(kind, ModuleType):
        name = value.__name__
    elif kind in (MethodType, BuiltinFunctionType) and not issubclass(
        type(owner := value.__self__), ModuleType | NoneType
    ):
        shared = owner is random.random.__self__  # type: ignore[attr-defined]
        prefix = "random" if shared else _dotted(owner if issubclass(type(owner), type) else type(owner))
        name = f"{prefix}.{value.__name__}"
    elif issubclass(kind, type | FunctionType | BuiltinFunctionType):
        name = _dotted(value)
    else:
        return Symbol(frozenset([PROXIES.get(id(value)) or f"{_dotted(kind)}()"]), value, kind)
    return Symbol(frozenset([name]), value, kind)


def instance_of(cls: type) -> Symbol:
    return Symbol(frozenset([f"{_dotted(cls)}()"]), kind=cls)


def imported(module: str) -> Symbol:
    return symbol_of(sys.modules[module]) if module in sys.modules else Symbol(frozenset([module]))


def attribute_of(parent: Symbol, name: str) -> Symbol:
    names = frozenset(f"{prefix.removesuffix('()')}.{name}" for prefix in parent.names)
    holder = parent.value if parent.value is not MISSING else parent.kind
    value = inspect.getattr_static(holder, name, MISSING)
    if type(value) in (staticmethod, classmethod):
        value = value.__func__
    if value is MISSING or holder is object:
        annotation = annotations_of(parent.kind).get(name, Any)
        return Symbol(names, kind=annotated(annotation, parent.kind).kind)
    found = symbol_of(value)
    return Symbol(names | found.names, value, found.kind)


def annotated(annotation: Any, owner: Any) -> Symbol:
    kind, arguments = split(resolve(annotation, owner))
    if kind in UNIONS:
        options = [option for option in arguments if option is not NoneType]
        kind = split(options[0])[0] if len(options) == 1 else Any
    return instance_of(kind) if isinstance(kind, type) and kind is not Any else UNKNOWN


def result_of(callee: Symbol) -> Symbol:
    if callee.is_a(type) and callee.value is not MISSING:
        # A model instance made on the spot is a real one, not a reference.
        made = instance_of(callee.value)
        return Symbol(made.names, value=None, kind=made.kind) if made.is_a(Model) else made
    if "django.contrib.auth.get_user_model" in callee.names:
        return symbol_of(callee.value())
    function = (
        callee.value.function if callee.is_a(Definition) and callee.value is not MISSING else callee.value
    )
    if type(function) is FunctionType:
        return annotated(annotations_of(function).get("return", Any), inspect.unwrap(function))
    return Symbol(callee.names) if callee.value is MISSING else UNKNOWN
