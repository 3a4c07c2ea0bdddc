"""What the commands print. A user's text never reaches the terminal as control characters."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from django.core.management.base import BaseCommand

from durableflows.text import printable


def block(text: str, indent: str = "") -> list[str]:
    """The lines of a traceback or a long value."""
    return [indent + line for line in text.rstrip("\n").split("\n")]


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [
        list(headings),
        *(["-" if cell in (None, "") else printable(cell) for cell in row] for row in rows),
    ]
    widths = [min(max(map(len, column)), 48) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def short_time(iso: str | None) -> str | None:
    return iso and iso[:19].replace("T", " ")


def report(command: BaseCommand, as_json: bool, data: Any, lines: Callable[[], Iterable[str]]) -> None:
    command.stdout.write(json.dumps(data, indent=2) if as_json else "\n".join(map(printable, lines())))
