"""A stored value read without its classes: each instance becomes a description of itself."""

from dataclasses import dataclass
from typing import Any

from durableflows.codec.decoding import decoder_for, read
from durableflows.codec.encoding import DECIMAL_BITS


@dataclass(eq=False)
class Record:
    name: str
    fields: dict[Any, Any]
    is_root: bool = False  # a pydantic RootModel, whose plain form is that of its one field


@dataclass(eq=False)
class Group:
    opening: str
    items: list[Any]
    closing: str


class Wrapped(Group):
    """A name around one value, whose plain form is that of the value."""


@dataclass(eq=False)
class Spelt:
    text: str
    plain: Any


def outline(text: str) -> Any:
    return read(text, _decoder)


def _short(name: str) -> str:
    return name.partition(":")[2].rpartition("<locals>.")[2]


def _record(payload: list[Any]) -> Record:
    return Record(_short(payload[0]), {**payload[1]})


def _pydantic(payload: list[Any]) -> Record:
    record = _record(payload)
    record.is_root = [*record.fields] == ["root"]
    return record


def _enum(payload: list[Any]) -> Spelt:
    name, member, value = payload
    if member is None:
        return Spelt(f"{_short(name)}({hex(value) if value.bit_length() > DECIMAL_BITS else value})", value)
    return Spelt(f"{_short(name)}.{member}", member if value is None else value)


def _wrapped(payload: list[Any]) -> Wrapped:
    name, inner = payload
    return Wrapped(f"{_short(name)}(", [inner], ")")


_decoder = decoder_for(
    {
        "$set": (list, lambda items: Group("{", items, "}") if items else Group("set(", [], ")")),
        "$frozenset": (list, lambda items: Group("frozenset({", items, "})")),
        "$model": (list, lambda payload: Wrapped(f"<{payload[0]} ", [payload[1]], ">")),
        "$enum": (list, _enum),
        "$namedtuple": (list, _record),
        "$dataclass": (list, _record),
        "$pydantic": (list, _pydantic),
        "$url": (list, _wrapped),
        "$registered": (list, _wrapped),
    }
)
