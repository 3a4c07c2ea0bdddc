"""Reads plain JSON, as it arrives from SQL, REST, commands and the admin."""

import json
from typing import Any, NoReturn

from durableflows.codec.refusals import too_deep, too_large
from durableflows.conf import config
from durableflows.exceptions import InvalidValue


class Number(float):
    """A JSON fraction that remembers its digits, so that 19.99 can become exactly that Decimal."""

    __slots__ = ("digits",)
    digits: str

    def __str__(self) -> str:
        return self.digits  # what Decimal(str(number)) reads, here and in pydantic


def _number(digits: str) -> Number:
    number = Number(digits)
    number.digits = digits
    return number


def refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a JSON number")


def parse_plain(text: str | bytes) -> Any:
    limits = config()
    if len(text) > limits.MAX_VALUE_BYTES or (
        isinstance(text, str) and len(text.encode(errors="replace")) > limits.MAX_VALUE_BYTES
    ):
        raise too_large().error("The JSON")
    try:
        source = text.removeprefix("\ufeff") if isinstance(text, str) else text
        plain = json.loads(source, parse_float=_number, parse_constant=refuse_constant)
    except json.JSONDecodeError as error:
        raise InvalidValue(
            f"Not valid JSON at line {error.lineno}, column {error.colno}: {_why(error)}."
        ) from None
    except UnicodeDecodeError as error:
        raise InvalidValue(f"The JSON is not UTF-8 at byte {error.start}. Save it as UTF-8.") from None
    except ValueError as error:
        raise InvalidValue(f"Not valid JSON: {str(error).partition(';')[0]}. Put it in quotes.") from None
    except RecursionError:
        raise too_deep().error("The JSON") from None
    level = [plain]
    for _ in range(limits.MAX_VALUE_DEPTH + 1):
        containers = [
            item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)
        ]
        if not containers:
            return plain
        level = [item for container in containers for item in container]
    raise too_deep().error("The JSON")


def _why(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 1]
    if not error.doc.strip():
        return "the text is empty"
    if found and found in "'\u2018\u2019\u201c\u201d":
        return 'text goes in straight double quotes (")'
    if found in ("]", "}") and error.doc[: error.pos].rstrip().endswith(","):
        return "remove the comma after the last item"
    if error.doc.startswith(("True", "False", "None"), error.pos):
        return "write true, false or null"
    return error.msg.removesuffix(" at").removesuffix(" starting")
