"""Reading annotations, and saying that a value does not fit one."""

import inspect
import sys
import types
import typing
from collections.abc import Collection, Iterable, Mapping
from dataclasses import InitVar
from typing import Any

from durableflows.exceptions import InvalidArguments
from durableflows.text import suggestion

LENIENT: dict[str, Any] = {}
if sys.version_info >= (3, 14):  # annotations are evaluated on first use, when a name may be missing
    import annotationlib

    LENIENT["format"] = annotationlib.Format.FORWARDREF

UNIONS = (typing.Union, types.UnionType)
QUALIFIERS = (typing.Annotated, typing.Required, typing.NotRequired, typing.Final)


def resolve(annotation: Any, owner: Any) -> Any:
    """The annotation with its strings evaluated where `owner` was defined, or Any if that fails."""
    if isinstance(annotation, type):
        return annotation
    module = sys.modules.get(getattr(owner, "__module__", ""))
    scope = getattr(owner, "__globals__", None) or getattr(module, "__dict__", {})
    own = {**vars(owner), owner.__name__: owner} if isinstance(owner, type) else {}
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    names = {name: value for name, value in own.items() if name not in scope and isinstance(value, type)}
    while True:
        try:
            return typing.get_type_hints(holder, scope, names)["it"]
        except NameError as error:
            if error.name is None or error.name in names:
                return Any
            names[error.name] = Any  # imported only for type checkers: the rest may still be of use
        except Exception:
            return Any


def parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function, **{f"annotation_{k}": v for k, v in LENIENT.items()}).parameters


def annotations_of(owner: Any) -> dict[str, Any]:
    return inspect.get_annotations(owner, **LENIENT)


def field_types(cls: type) -> dict[str, Any]:
    return {
        name: resolve(annotation, base)
        for base in reversed(cls.__mro__)
        for name, annotation in annotations_of(base).items()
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
    texts = {name: getattr(hint, "__forward_arg__", "") for name, hint in annotations_of(cls).items()}
    marks = {name: text.partition("[")[0].rpartition(".")[2] for name, text in texts.items()}
    return {
        name
        for name, mark in marks.items()
        if mark == "Required" or (name in cls.__required_keys__ and mark != "NotRequired")
    }


def misfit(name: str, problem: str) -> InvalidArguments:
    """`name` is a path such as `order.items[0]`. The error's field is the argument that starts it."""
    return InvalidArguments(f"{name} {problem}.", field=name.partition("[")[0].partition(".")[0])


def check_names(
    given: Collection[str], known: Collection[str] | None, required: Iterable[str], prefix: str
) -> None:
    for key in given:
        if known is not None and key not in known:
            shown = repr(str(key)[:60])[1:-1]
            raise misfit(prefix + shown, f"is not expected. {suggestion(key, known)}".removesuffix("."))
    for key in required:
        if key not in given:
            raise misfit(prefix + key, "is missing")
