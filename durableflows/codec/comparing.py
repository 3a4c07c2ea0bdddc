"""One spelling for each stored value, whatever order its dicts and sets were in."""

import json
from hashlib import sha256
from typing import Any

from durableflows.codec.decoding import read

_dump = json.JSONEncoder(check_circular=False, sort_keys=True, separators=(",", ":")).encode


def _ordered(tree: dict[str, Any]) -> Any:
    if len(tree) == 1:
        [(tag, payload)] = tree.items()
        if tag in ("$dict", "$set", "$frozenset"):
            payload.sort(key=_dump)
        elif tag == "$enum" and payload[1] is not None:
            payload[2] = None  # auto() renumbers members when one is added
    return tree


class _Canonicalizer(json.JSONDecoder):
    def raw_decode(self, s: str, idx: int = 0) -> tuple[str, int]:
        tree, end = super().raw_decode(s, idx)
        return _dump(tree), end


_canonicalizer = _Canonicalizer(object_hook=_ordered)


def canonical(text: str) -> str:
    """Equal for equal values or calls. 1, 1.0 and True differ. Needs none of the value's classes."""
    return read(text, _canonicalizer)  # type: ignore[no-any-return]


def digest(text: str) -> str:
    return sha256(canonical(text).encode()).hexdigest()[:32]
