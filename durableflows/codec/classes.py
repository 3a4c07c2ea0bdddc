"""Names for classes, and the way back. A stored name is only ever looked up, never imported."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


@dataclass(frozen=True)
class Registration:
    cls: type
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


registered: dict[str, Registration] = {}
# Classes that their module does not hold: those made inside a function, and pydantic's generics.
unlisted: WeakValueDictionary[str, type] = WeakValueDictionary()


def register_type(cls: type[T], encode: Callable[[T], Any], decode: Callable[[Any], T]) -> None:
    """Store instances of exactly `cls` as `encode(instance)`, and rebuild them with `decode`."""
    if not isinstance(cls, type) or not callable(encode) or not callable(decode):
        raise TypeError("register_type takes a class and two functions: register_type(cls, encode, decode).")
    registered[name_of(cls)] = Registration(cls, encode, decode)


def registration_of(cls: type) -> Registration | None:
    found = registered.get(name_of(cls)) if registered else None
    return found if found and found.cls is cls else None


def name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def is_unlisted(name: str) -> bool:
    return "<locals>" in name or "[" in name


def listed_class(name: str) -> type | None:
    """The class that a loaded module holds under this name. `vars` runs no lazy import."""
    module, _, qualname = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        if part == "RelatedObjectDoesNotExist" and type(found).__module__.startswith("django.db."):
            found = getattr(found, part, None)  # Django makes this class on first use
        elif issubclass(type(found), ModuleType | type):
            found = vars(found).get(part)
        else:
            return None
    return found if issubclass(type(found), type) else None


def subclasses_named(name: str, base: type) -> Iterator[type]:
    """The loaded subclasses of `base` with this name; of those with one parent, the newest first."""
    qualname = name.partition(":")[2]
    pending, seen = [base], set()
    while pending:
        cls = pending.pop()
        if id(cls) not in seen:
            seen.add(id(cls))
            if cls.__qualname__ == qualname and name_of(cls) == name:
                yield cls
            pending += type.__subclasses__(cls)


def find_class(name: str, is_kind: Callable[[type], bool], kind: str) -> Any:
    cls = listed_class(name) or unlisted.get(name)
    if cls is None and is_unlisted(name) and (cls := next(subclasses_named(name, object), None)):
        unlisted[name] = cls
    if cls is None:
        raise LookupError(
            f"this process has not loaded the {kind} {name}. Import it in your workflows module; "
            "if it was moved or renamed, keep the old name as an alias"
        )
    if not is_kind(cls):
        raise TypeError(f"{name} is not a {kind}")
    return cls


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_pydantic(cls: type, base: str = "BaseModel") -> bool:
    """pydantic is optional, and none of its classes can exist before it is imported."""
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and issubclass(cls, getattr(pydantic, base))
