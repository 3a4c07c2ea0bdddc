"""Exceptions to text.

The least that a stored error holds is `{"type": "module:Class", "message": "text"}`. One recorded here
also has `traceback`, `bases`, `args` and `attributes` (each value as its own tagged text, so that one
that no longer decodes costs only itself), and `related`: the records of the exceptions that it refers
to. `cause`, `context`, `members` and the `$error` tag give their numbers; the error itself is 0.
`str` is there only if secrets were taken out of `message`.
"""

import inspect
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from types import MemberDescriptorType
from typing import Any

from django.db.models import Manager, Model, QuerySet
from django.utils.functional import Promise

from durableflows.codec.classes import name_of
from durableflows.codec.encoding import Encoder, dump
from durableflows.codec.hiding import HIDDEN, secret_test
from durableflows.codec.refusals import Refusal
from durableflows.exceptions import UnsupportedValue
from durableflows.text import escaped

MAX_MESSAGE = 8_000
MAX_TRACEBACK = 32_000
MAX_DETAIL_BYTES = 256_000
MAX_REPR = 1_000
MIN_SECRET_LENGTH = 4
RECORDED = "__recorded__"  # on a rebuilt exception: its ErrorInfo
PYDANTIC_ERROR = "pydantic_core._pydantic_core:ValidationError"
RECORDED_BASES = "__recorded_bases__"


@dataclass(frozen=True)
class ErrorInfo:
    type: str
    message: str
    traceback: str


@dataclass(frozen=True, repr=False)
class Unstored:
    """Stands for a part of an exception that could not be stored, and prints as that part did."""

    representation: str
    text: str

    def __repr__(self) -> str:
        return self.representation

    def __str__(self) -> str:
        return self.text


def shortened(text: str, limit: int) -> str:
    if len(text) > limit:
        text = f"{text[: limit // 2]} ... {text[-(limit // 2 - 5) :]}"
    return escaped(text)


def text_of(value: object, spell: Callable[[object], str] = str) -> str:
    try:
        return str.__str__(spell(value))
    except BaseException:
        return f"<unprintable {type(value).__name__}>"


def slots_of(cls: type) -> dict[str, MemberDescriptorType]:
    """Attributes that live outside `__dict__`, such as OSError's errno."""
    return {
        name: slot
        for base in cls.__mro__
        if base not in (AttributeError, BaseExceptionGroup)  # a whole object; what `members` holds
        for name, slot in vars(base).items()
        if isinstance(slot, MemberDescriptorType) and not name.startswith("__")
    }


def state_of(error: BaseException) -> dict[str, Any]:
    return object.__getattribute__(error, "__dict__")  # type: ignore[no-any-return]


class _Recorder(Encoder):
    """Encodes what it can of an exception and those it refers to, within one budget."""

    def __init__(self) -> None:
        super().__init__()
        self.left = MAX_DETAIL_BYTES
        self.errors: list[BaseException] = []
        self.numbers: dict[int, int] = {}

    def number(self, error: BaseException) -> int:
        if id(error) not in self.numbers:
            self.numbers[id(error)] = len(self.errors)
            self.errors.append(error)
        return self.numbers[id(error)]

    def walk(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if issubclass(kind, BaseException):
            return {"$error": self.number(value)}
        if issubclass(kind, Promise):
            value = text_of(value)
        elif issubclass(kind, Message):
            return {"$headers": self.items([[name, str(text)] for name, text in value.items()], depth)}
        elif kind is Unstored:
            return {"$unstored": self.items([value.representation, value.text], depth)}
        try:
            return super().walk(value, depth)
        except Refusal as refusal:
            if refusal.kind is not UnsupportedValue:
                raise
        for base in (dict, list):
            if issubclass(kind, base):
                return self.walk(base(value), depth)
        if issubclass(kind, str):
            state = getattr(value, "__dict__", {})  # such as the code of a REST framework ErrorDetail
            return {"$text": self.items([name_of(kind), str.__str__(value), state], depth)}
        if issubclass(kind, QuerySet | Manager | Model):  # printing one may run a query
            return self.walk(_placeholder(value), depth)
        texts = (shortened(text_of(value, spell), MAX_REPR) for spell in (repr, str))
        return self.walk(Unstored(*texts), depth)

    def part(self, value: Any) -> str:
        self.room = self.max_bytes = self.left // 2
        try:
            text = self.text(lambda: self.walk(value, 0), "")
        except Exception:
            self.left -= self.left // 8  # a refusal was work too
            stand_in = shortened(value, MAX_REPR) if type(value) is str else repr(_placeholder(value))
            text = dump({"$unstored": [stand_in, stand_in]})
        self.left -= len(text)
        return text

    def error_record(self, error: BaseException) -> dict[str, Any]:
        cls = type(error)
        bases = vars(cls).get(RECORDED_BASES) or [name_of(base) for base in cls.__mro__[1:-2]]
        record: dict[str, Any] = {
            "type": shortened(name_of(cls), MAX_REPR),
            "message": shortened(text_of(error), MAX_MESSAGE),
            "bases": [shortened(name, MAX_REPR) for name in bases],
        }
        self.left -= len(dump(record))
        with suppress(Exception):
            if error.__cause__ is not None:
                record["cause"] = self.number(error.__cause__)
            elif error.__context__ is not None and not error.__suppress_context__:
                record["context"] = self.number(error.__context__)
            if isinstance(error, BaseExceptionGroup):
                record["title"] = shortened(error.message, MAX_REPR)
                record["members"] = [self.number(member) for member in error.exceptions[:1000]]
            record["args"] = [self.part(arg) for arg in error.args if self.left > 0]
            record["attributes"] = {
                shortened(name, MAX_REPR): self.part(value)
                for name, value in _attributes(error).items()
                if self.left > 0
            }
        return record


def _placeholder(value: object) -> Unstored:
    text = f"<{type(value).__name__}, not stored>"
    return Unstored(text, text)


def _attributes(error: Any) -> dict[str, Any]:
    found = {name: value for name, value in state_of(error).items() if not name.startswith("__recorded")}
    for name, slot in slots_of(type(error)).items():
        with suppress(AttributeError):
            value = slot.__get__(error)
            # A builtin's empty slot reads as None, but prints otherwise once None is put there.
            if value is not None or slot.__objclass__.__module__ != "builtins":
                found[name] = value
    if name_of(type(error)) == PYDANTIC_ERROR:
        found |= {"title": error.title, "errors": error.errors(include_url=False)}
    return found


def _traceback(error: BaseException) -> str:
    frames = "".join(traceback.format_tb(error.__traceback__))
    earlier: ErrorInfo | None = state_of(error).get(RECORDED)
    if earlier and earlier.traceback:
        return earlier.traceback + (f"\nIt was recorded, and raised again at:\n{frames}" if frames else "")
    try:
        return "".join(traceback.format_exception(error))
    except BaseException:
        return frames


def _secrets(error: BaseException, function: Any) -> list[str]:
    """The texts that the secret variables of `function` held when it raised, longest first."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    is_secret = secret_test(function)
    found = {
        value
        for frame, _ in traceback.walk_tb(error.__traceback__)
        if frame.f_code is code
        for name, value in frame.f_locals.items()
        if type(value) is str and len(value) >= MIN_SECRET_LENGTH and is_secret(name)
    }
    return sorted(found, key=len, reverse=True)


def encode_error(exc: BaseException, function: Callable[..., Any] | None = None) -> str:
    """Never fails. The secrets of `function` are kept out of the message and traceback that people see."""
    recorder = _Recorder()
    recorder.number(exc)
    records: list[dict[str, Any]] = []
    while len(records) < len(recorder.errors) and recorder.left > 0:
        records.append(recorder.error_record(recorder.errors[len(records)]))
    stored, *related = records
    with suppress(Exception):
        message, trace = text_of(exc), _traceback(exc)
        for secret in _secrets(exc, function) if function else ():
            message, trace = message.replace(secret, HIDDEN), trace.replace(secret, HIDDEN)
        stored["traceback"] = shortened(trace, MAX_TRACEBACK)
        earlier = state_of(exc).get(RECORDED)
        shown = earlier.message if earlier and HIDDEN in earlier.message else shortened(message, MAX_MESSAGE)
        if shown != stored["message"]:
            stored["str"], stored["message"] = stored["message"], shown
    return dump(stored | {"related": related} if related else stored)
