"""Values as plain JSON data: what `convert` takes, and what REST and `--json` give."""

from base64 import b64encode
from datetime import date, time, timedelta
from math import isfinite
from typing import Any

from django.utils.duration import duration_iso_string

from durableflows.codec.encoding import DECIMAL_BITS, dump, encode
from durableflows.codec.hiding import HIDDEN, is_secret_name
from durableflows.codec.outline import Group, Record, Spelt, Wrapped, outline
from durableflows.text import escaped


def to_plain(value: Any) -> Any:
    """Data that strict JSON and jsonb accept. Refuses what `encode` refuses."""
    return flatten(outline(encode(value)), redact=False)


def flatten(node: Any, redact: bool) -> Any:
    """The plain form of an outline."""
    if node is None or isinstance(node, bool):
        return node
    if isinstance(node, str):
        return escaped(str.__str__(node))
    if isinstance(node, int):
        return node if node.bit_length() <= DECIMAL_BITS else hex(node)
    if isinstance(node, float):
        return float(node) if isfinite(node) else repr(node).replace("nan", "NaN").replace("inf", "Infinity")
    if isinstance(node, dict):
        items = [
            HIDDEN if redact and is_secret_name(key) else flatten(item, redact) for key, item in node.items()
        ]
        plain = dict(zip((_key(key, redact) for key in node), items, strict=True))
        if len(plain) == len(node):
            return plain
        # Keys such as 1 and "1" would overwrite each other in a JSON object.
        return [[flatten(key, redact), item] for key, item in zip(node, items, strict=True)]
    if isinstance(node, list | tuple):
        return [flatten(item, redact) for item in node]
    if isinstance(node, Group):
        return flatten(node.items[0] if isinstance(node, Wrapped) else node.items, redact)
    if isinstance(node, Record):
        return flatten(node.fields["root"] if node.is_root else node.fields, redact)
    if isinstance(node, Spelt):
        return flatten(node.plain, redact)
    if isinstance(node, bytes | bytearray):
        return b64encode(node).decode()
    if isinstance(node, date | time):
        return node.isoformat()
    return duration_iso_string(node) if isinstance(node, timedelta) else str(node)


def _key(key: Any, redact: bool) -> str:
    plain = flatten(key, redact)
    return plain if isinstance(plain, str) else dump(plain)
