"""Reading annotations, and saying that a value does not fit one."""

import inspect
import sys
import types
import typing
from dataclasses import InitVar
from typing import Any

from durableflows.exceptions import InvalidArguments

UNIONS = (typing.Union, types.UnionType)
QUALIFIERS = (typing.Annotated, typing.Required, typing.NotRequired, typing.Final)


class _Names(dict[str, Any]):
    """Scope for an annotation's text. A name imported only for type checkers reads as Any."""

    def __init__(self, *scopes: dict[str, Any]) -> None:
        self.scopes = (*scopes, vars(sys.modules["builtins"]))

    def __missing__(self, name: str) -> Any:
        return next((scope[name] for scope in self.scopes if name in scope), Any)


def resolve(annotation: Any, owner: Any) -> Any:
    """The annotation with its strings evaluated where `owner` was defined, or Any if that fails."""
    module = sys.modules.get(getattr(owner, "__module__", ""))
    scope = getattr(owner, "__globals__", None) or getattr(module, "__dict__", {})
    own = {**vars(owner), owner.__name__: owner} if isinstance(owner, type) else {}
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, {}, _Names(scope, own))["it"]
    except Exception:
        return Any


def field_types(cls: type) -> dict[str, Any]:
    return {
        name: resolve(annotation, base)
        for base in reversed(cls.__mro__)
        for name, annotation in inspect.get_annotations(base).items()
    }


def split(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """The class or special form and its arguments, seen through aliases, NewType and qualifiers."""
    while True:
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if origin in QUALIFIERS:
            annotation = arguments[0]
        elif isinstance(annotation, typing.NewType):
            annotation = annotation.__supertype__
        elif isinstance(annotation, InitVar):
            annotation = annotation.type
        elif type(origin or annotation).__name__ == "TypeAliasType":
            annotation = (origin or annotation).__value__
        elif annotation is inspect.Parameter.empty:
            return Any, ()
        else:
            return (types.NoneType if annotation is None else origin or annotation), arguments


def is_typed_dict(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def required_keys(cls: Any) -> set[str]:
    """`__required_keys__` alone is wrong where annotations are strings."""
    texts = {name: getattr(hint, "__forward_arg__", "") for name, hint in cls.__annotations__.items()}
    marks = {name: text.partition("[")[0].rpartition(".")[2] for name, text in texts.items()}
    return {
        name
        for name, mark in marks.items()
        if mark == "Required" or (name in cls.__required_keys__ and mark != "NotRequired")
    }


def misfit(name: str, problem: str) -> InvalidArguments:
    """`name` is a path such as `order.items[0]`. The error's field is the argument that starts it."""
    return InvalidArguments(f"{name} {problem}.", field=name.partition("[")[0].partition(".")[0])
