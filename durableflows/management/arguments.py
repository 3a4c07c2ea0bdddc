"""Values as people type them on a command line."""

import getpass
import sys
from argparse import ArgumentTypeError
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from django.utils import timezone

from durableflows import codec
from durableflows.conf import config
from durableflows.durations import LONGEST
from durableflows.exceptions import InvalidValue

JSON_HELP = "JSON, @FILE, or - for standard input."


def duration(text: str, *, needs_unit: bool = False) -> float:
    with suppress(InvalidValue):
        value: float = codec.convert(text, timedelta, "duration").total_seconds()
        if 0 <= value <= LONGEST and (not needs_unit or any(map(str.isalpha, text))):
            return value
    raise ArgumentTypeError(f"expected a duration such as 90s, 15m, 12h or 30d; got {text!r}")


def age(text: str) -> float:
    """Someone who types 30 for thirty days must not lose all but the last thirty seconds."""
    return duration(text, needs_unit=True)


def _moment(text: str, direction: int) -> datetime:
    with suppress(InvalidValue):
        moment: datetime = codec.convert(text, datetime, "time")
        return moment
    with suppress(ArgumentTypeError):
        return timezone.now() + timedelta(seconds=direction * age(text))
    raise ArgumentTypeError(f"expected a time such as 2027-01-31 or '2027-01-31 09:30', or 2h; got {text!r}")


def past_moment(text: str) -> datetime:
    return _moment(text, -1)


def future_moment(text: str) -> datetime:
    return _moment(text, 1)


def count(text: str) -> int:
    if not text.strip().isdecimal() or not 0 < int(text) < 2**31:
        raise ArgumentTypeError(f"expected a whole number of 1 or more; got {text!r}")
    return int(text)


def word(text: str) -> str:
    return text.strip().lower()


def operator() -> str:
    """Who typed the command, for the audit log."""
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return "unknown"


def read_json(argument: str | None) -> str | bytes | None:
    """Reads one byte past the limit at most, which is enough for the refusal."""
    limit = config().MAX_VALUE_BYTES + 1
    if argument == "-":
        content = sys.stdin.buffer.read(limit)
    elif argument and argument.startswith("@"):
        try:
            with Path(argument[1:]).open("rb") as file:
                content = file.read(limit)
        except OSError as error:
            raise InvalidValue(f"{argument[1:]} cannot be read: {error.strerror}.") from None
    else:
        return argument
    if not content.strip():  # more likely a failed pipe than a wish for no arguments
        raise InvalidValue(f"{'Standard input' if argument == '-' else argument[1:]} is empty.")
    return content
