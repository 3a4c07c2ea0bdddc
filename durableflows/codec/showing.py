"""Stored text for people to read. Needs none of its classes, hides secrets, and never raises."""

from collections.abc import Callable, Iterator
from datetime import date, datetime, time
from typing import Any
from zoneinfo import ZoneInfo

from durableflows.codec.decoding import as_call
from durableflows.codec.encoding import DECIMAL_BITS
from durableflows.codec.hiding import HIDDEN, is_secret_name, named_arguments
from durableflows.codec.outline import Group, Record, Spelt, outline
from durableflows.codec.parsing import Number, parse_plain
from durableflows.codec.plain import flatten
from durableflows.text import printable

Function = Callable[..., Any] | None
Entries = Iterator[tuple[str, Any]]  # what goes before each item, and the item
WIDTH = 100
INDENT = "    "
MAX_INDENT = 20
# The text itself is not shown: nothing tells its secrets apart.
UNREADABLE = "<unreadable value>"


def show(text: str, limit: int | None = None) -> str:
    """The value as a Python literal, indented when long, in at most `limit` characters."""
    return _shown(lambda: _pieces(outline(text), 0), limit)


def show_call(text: str, function: Function = None, limit: int | None = None) -> str:
    """The arguments as in a call, with positional ones named after the parameters of `function`."""
    return _shown(lambda: _call_pieces(*as_call(outline(text)), function), limit)


def show_plain(text: str, function: Function = None, limit: int | None = None) -> str:
    """Plain JSON: as a call of `function` if that is given, and otherwise as a value."""

    def pieces() -> Iterator[str]:
        plain = parse_plain(text)
        if function is None:
            return _pieces(plain, 0)
        if isinstance(plain, dict):
            return _call_pieces([], plain, function)
        return _call_pieces([] if plain is None else plain if type(plain) is list else [plain], {}, function)

    return _shown(pieces, limit)


def stored_to_plain(text: str, redact: bool = True) -> Any:
    try:
        return flatten(outline(text), redact)
    except Exception:
        return UNREADABLE


def call_to_plain(text: str, function: Function = None, redact: bool = True) -> Any:
    """An object if every argument has a name, an array if none was a keyword, or else both of them."""
    try:
        args, kwargs = as_call(outline(text))
        named = named_arguments(args, kwargs, function, redact)
        values = [value for _, value in named[: len(args)]]
        if all(name is not None for name, _ in named):
            return flatten(dict(named), redact)
        return flatten({"args": values, "kwargs": dict(named[len(args) :])} if kwargs else values, redact)
    except Exception:
        return UNREADABLE


def _shown(make_pieces: Callable[[], Iterator[str]], limit: int | None) -> str:
    try:
        text = _joined(make_pieces(), limit)
    except Exception:
        text = UNREADABLE
    return text if limit is None or len(text) <= limit else (text[: max(limit - 1, 0)] + "…")[:limit]


def _joined(pieces: Iterator[str], limit: int | None) -> str:
    """Stops just past `limit`, so that a preview of a large value is cheap."""
    taken, size = [], 0
    for piece in pieces:
        taken.append(piece)
        size += len(piece)
        if limit is not None and size > limit:
            break
    return "".join(taken)


def _call_pieces(args: list[Any], kwargs: dict[str, Any], function: Function) -> Iterator[str]:
    named = named_arguments(args, kwargs, function, redact=True)
    entries = [("" if name is None else f"{printable(name)}=", value) for name, value in named]
    line = _joined(_inline("", iter(entries), ""), WIDTH)
    if len(line) <= WIDTH:
        yield line
        return
    for index, (label, value) in enumerate(entries):
        yield (",\n" if index else "") + label
        yield from _pieces(value, 0)


def _pieces(node: Any, level: int | None) -> Iterator[str]:
    """The text of a node that is indented `level` times; all on one line if that is None."""
    parts = _container(node)
    if parts is None:
        yield _literal(node)
    elif level is None or level >= MAX_INDENT:
        yield from _inline(*parts)
    elif len(line := _joined(_pieces(node, None), WIDTH)) <= WIDTH - len(INDENT) * level:
        yield line
    else:
        opening, entries, closing = parts
        yield opening
        for label, item in entries:
            yield f"\n{INDENT * (level + 1)}{label}"
            yield from _pieces(item, level + 1)
            yield ","
        yield f"\n{INDENT * level}{closing.lstrip(',')}"


def _inline(opening: str, entries: Entries, closing: str) -> Iterator[str]:
    yield opening
    for index, (label, item) in enumerate(entries):
        yield f", {label}" if index else label
        yield from _pieces(item, None)
    yield closing


def _container(node: Any) -> tuple[str, Entries, str] | None:
    if isinstance(node, dict):
        entries = _entries(node, lambda key: f"{''.join(_pieces(key, None))}: ")
        return ("{", entries, "}") if type(node) is dict else (f"{type(node).__name__}({{", entries, "})")
    if isinstance(node, Record):
        return f"{printable(node.name)}(", _entries(node.fields, lambda key: f"{printable(key)}="), ")"
    if isinstance(node, list):
        node = Group("[", node, "]")
    elif isinstance(node, tuple):
        node = Group("(", list(node), ",)" if len(node) == 1 else ")")
    if isinstance(node, Group):
        return printable(node.opening), (("", item) for item in node.items), node.closing
    return None


def _entries(items: dict[Any, Any], label: Callable[[Any], str]) -> Entries:
    return ((label(key), HIDDEN if is_secret_name(key) else item) for key, item in items.items())


def _literal(node: Any) -> str:
    if isinstance(node, Spelt):
        return printable(node.text)
    if isinstance(node, Number):
        return node.digits
    if isinstance(node, int) and node.bit_length() > DECIMAL_BITS:
        return hex(node)
    if isinstance(node, date | time):
        zone = node.tzinfo if isinstance(node, datetime | time) else None
        key = f"[{zone.key}]" if isinstance(zone, ZoneInfo) else ""
        return f"{type(node).__name__}({node.isoformat() + key!r})"
    return repr(node).removeprefix("datetime.")
