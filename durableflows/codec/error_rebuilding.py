"""Stored errors back to exceptions, without running their constructors."""

import json
from contextlib import suppress
from functools import lru_cache
from http.client import HTTPMessage
from types import BuiltinFunctionType
from typing import Any

from durableflows.codec import classes
from durableflows.codec.decoding import decoder_for, read
from durableflows.codec.error_recording import (
    MAX_MESSAGE,
    PYDANTIC_ERROR,
    RECORDED,
    RECORDED_BASES,
    ErrorInfo,
    Unstored,
    shortened,
    slots_of,
    state_of,
    text_of,
)
from durableflows.exceptions import RecordedError, UndecodableValue
from durableflows.text import escaped

MAX_BASES = 30
MAX_RELATED = 5000
FIXED_TEXT = "__recorded_text__"
UNKNOWN = classes.name_of(RecordedError)


def _parse(text: str) -> dict[str, Any]:
    with suppress(Exception):
        stored = json.loads(text)
        if type(stored["type"]) is str and type(stored.setdefault("message", "")) is str:
            return stored  # type: ignore[no-any-return]
    return {"type": UNKNOWN, "message": f"The stored error is damaged: {shortened(str(text), 200)}"}


def _info(stored: dict[str, Any]) -> ErrorInfo:
    name = stored["type"].removeprefix("builtins:").replace(":", ".")
    trace = stored.get("traceback")
    return ErrorInfo(escaped(name), escaped(stored["message"]), escaped(trace) if type(trace) is str else "")


def describe_error(text: str) -> ErrorInfo:
    """What to show of a stored error. Needs no class, and never fails."""
    return _info(_parse(text))


def decode_error(text: str) -> BaseException:
    """The exception as its own class, or else as a RecordedError with its loaded bases. Never fails."""
    stored = _parse(text)
    error: BaseException
    try:
        error = _Rebuilder(stored).run()
    except Exception:
        error = RecordedError(stored["message"])
    state_of(error)[RECORDED] = _info(stored)
    return error


def _stand_in(name: str, bases: tuple[type, ...], base_names: tuple[str, ...]) -> Any:
    """A class that passes for `name`, prints the recorded text, and is recorded again as the original."""
    module, _, qualname = name.partition(":")
    namespace = {
        "__module__": module,
        "__qualname__": qualname,
        "__str__": lambda self: state_of(self).get(FIXED_TEXT) or BaseException.__str__(self),
        RECORDED_BASES: base_names,
    }
    return type(qualname.rpartition(".")[2], bases, namespace)


_cached_stand_in = lru_cache(maxsize=256)(_stand_in)


def _blank(cls: Any, *args: Any) -> BaseException:
    for base in cls.__mro__[:-1]:
        if isinstance(new := vars(base).get("__new__"), BuiltinFunctionType):
            with suppress(TypeError):
                return new(cls, *args)  # type: ignore[no-any-return]
    raise TypeError(f"{cls} cannot be made without its constructor")


def _headers(pairs: list[Any]) -> HTTPMessage:
    message = HTTPMessage()
    for name, value in pairs:
        message[name] = value
    return message


def _text(payload: list[Any]) -> str:
    name, text, state = payload
    cls = classes.listed_class(name)
    if cls is None or not issubclass(cls, str):
        return str(text)
    value = str.__new__(cls, text)
    if state:
        vars(value).update(state)
    return value


def _pydantic_error(cls: Any, title: str, errors: list[dict[str, Any]]) -> Any:
    from pydantic_core import PydanticCustomError

    with suppress(KeyError, TypeError):
        return cls.from_exception_data(title, errors)
    custom = [{**error, "type": PydanticCustomError(error["type"], error["msg"])} for error in errors]
    return cls.from_exception_data(title, custom)


class _Rebuilder:
    """Makes every exception blank first and fills them afterwards, as they may refer to each other."""

    def __init__(self, stored: dict[str, Any]) -> None:
        self.records = [stored, *stored.get("related", ())[:MAX_RELATED]]
        self.errors: dict[int, BaseException] = {}
        self.loaded: dict[str, type | None] = {}
        self.decoder = decoder_for(
            {
                "$error": (int, self.error),
                "$unstored": (list, lambda texts: Unstored(*map(str, texts))),
                "$headers": (list, _headers),
                "$text": (list, _text),
            }
        )

    def run(self) -> BaseException:
        errors = [self.error(number) for number in range(len(self.records))]
        for error, record in zip(errors, self.records, strict=True):
            self.fill(error, record)
        for error, record in reversed([*zip(errors, self.records, strict=True)]):
            self.keep_text(error, record)
        return errors[0]

    def error(self, number: int) -> BaseException:
        if number not in self.errors:
            known = 0 <= number < len(self.records)
            self.errors[number] = self.blank(self.records[number]) if known else RecordedError("Not stored.")
        return self.errors[number]

    def part(self, text: str) -> Any:
        try:
            return read(text, self.decoder)
        except UndecodableValue:
            return Unstored("<no longer readable>", "<no longer readable>")

    def find(self, name: str) -> type | None:
        """Only an Exception: a stored SystemExit must not stop the process that reads it."""
        if name not in self.loaded:
            cls = classes.listed_class(name)
            if cls is None and len(self.loaded) < 200:
                found = classes.subclasses_named(name, Exception)
                cls = next((cls for cls in found if RECORDED_BASES not in vars(cls)), None)
            self.loaded[name] = cls if cls and issubclass(cls, Exception) else None
        return self.loaded[name]

    def blank(self, record: dict[str, Any]) -> BaseException:
        name, base_names = record["type"], tuple(record.get("bases", ())[:MAX_BASES])
        args = (record["title"], [*map(self.error, record["members"])]) if "members" in record else ()
        if cls := self.find(name):
            with suppress(Exception):
                if name == PYDANTIC_ERROR:  # written in Rust: it has no attributes to fill
                    details = {key: self.part(text) for key, text in record["attributes"].items()}
                    record["attributes"] = {}
                    return _pydantic_error(cls, details["title"], details["errors"])  # type: ignore[no-any-return]
                return _blank(cls, *args)
        bases: tuple[type, ...] = ()
        error = _blank(_cached_stand_in(name, (RecordedError,), base_names))
        for base in map(self.find, base_names):
            if base and not issubclass(type(error), base):
                with suppress(Exception):
                    error = _blank(_cached_stand_in(name, (RecordedError, *bases, base), base_names), *args)
                    bases += (base,)
        return error

    def fill(self, error: BaseException, record: dict[str, Any]) -> None:
        args = [*map(self.part, record["args"])] if "args" in record else [record["message"]]
        vars(BaseException)["args"].__set__(error, args)
        attributes = {name: self.part(text) for name, text in record.get("attributes", {}).items()}
        slots = slots_of(type(error)) if _slots_are_sound(error, attributes) else {}
        for name, value in attributes.items():
            if name in slots:
                with suppress(TypeError, AttributeError, OverflowError):
                    slots[name].__set__(error, value)
            elif name == "__notes__" or not name.startswith("__"):
                state_of(error)[name] = value
        for link in ("cause", "context"):
            if link in record:
                vars(BaseException)[f"__{link}__"].__set__(error, self.error(record[link]))

    def keep_text(self, error: BaseException, record: dict[str, Any]) -> None:
        """Where `__str__` needs something that was not stored, a subclass prints the recorded text."""
        text = record.get("str", record["message"])
        cls: Any = type(error)
        if shortened(text_of(error), MAX_MESSAGE) == text or type(text) is not str:
            return
        with suppress(Exception):
            if RECORDED_BASES not in vars(cls):
                names = tuple(classes.name_of(base) for base in cls.__mro__[1:-2])
                stand_in = _cached_stand_in(classes.name_of(cls), (cls,), names)
                try:
                    object.__setattr__(error, "__class__", stand_in)
                except TypeError:  # an instance of a builtin class cannot change class
                    if cls.__str__ in (BaseException.__str__, KeyError.__str__):
                        error.args = (Unstored(text, text),)
                    return
            state_of(error)[FIXED_TEXT] = text


def _slots_are_sound(error: BaseException, attributes: dict[str, Any]) -> bool:
    """CPython prints a UnicodeError without checking its fields, and can crash on wrong ones."""
    if not issubclass(type(error), UnicodeError):
        return True
    start, expected = attributes.get("start"), bytes if isinstance(error, UnicodeDecodeError) else str
    return type(attributes.get("object")) is expected and type(start) is int and start >= 0
