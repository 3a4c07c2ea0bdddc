"""The options of the decorators and of using(), each checked in one place."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict
from uuid import UUID

from django.conf import settings
from django.utils import timezone

from durableflows.durations import Duration, seconds
from durableflows.exceptions import InvalidValue
from durableflows.retry import Retry
from durableflows.text import checked_name, suggestion

DEFAULT_QUEUE = "default"
MAX_TAGS = 32
Isolation = Literal["read committed", "repeatable read", "serializable"]
Tags = Mapping[str, str | int | UUID]


class WorkflowOptions(TypedDict, total=False):
    queue: str | None
    timeout: Duration | None
    fail_on: type[BaseException] | tuple[type[BaseException], ...]


class _AnyStepOptions(TypedDict, total=False):
    retry: Retry | None
    timeout: Duration | None
    queue: str | None
    queue_timeout: Duration | None
    record_args: bool


class StepOptions(_AnyStepOptions, total=False):
    heartbeat_timeout: Duration | None
    at_most_once: bool


class AtomicStepOptions(_AnyStepOptions, total=False):
    isolation: Isolation | None
    lock: bool


class StartOptions(TypedDict, total=False):
    key: str | int | UUID | None
    queue: str | None
    priority: int | None
    run_after: datetime | Duration | None
    timeout: Duration | None
    tags: Tags | None
    concurrency_key: str | int | UUID | None
    if_exists: Literal["reuse", "reuse_open"] | None
    debounce: Duration | None
    detached: bool
    database: str | None


class StepCallOptions(StartOptions, StepOptions, AtomicStepOptions, total=False):
    pass


def timestamp(when: datetime) -> float:
    """A naive time is in the project's time zone, as it is for the ORM."""
    return (
        timezone.make_aware(when, timezone.get_default_timezone()) if timezone.is_naive(when) else when
    ).timestamp()


def checked_key(value: object, option: str = "key") -> str:
    return checked_name(str(value) if type(value) is int or isinstance(value, UUID) else value, option)


def checked_tags(value: object, option: str = "tags") -> dict[str, str]:
    if not isinstance(value, Mapping) or len(value) > MAX_TAGS:
        raise InvalidValue(f"{option} must be a dict of at most {MAX_TAGS} names and values.", option)
    return {checked_name(name, option): checked_key(text, option) for name, text in value.items()}


def _positive(value: object, option: str) -> float:
    return seconds(value, option, positive=True)


def _expecting(wanted: str, accepts: Callable[[Any], bool]) -> Callable[[Any, str], Any]:
    def check(value: Any, option: str) -> Any:
        if not accepts(value):
            raise InvalidValue(f"{option} must be {wanted}; got {value!r}.", option)
        return value

    return check


def _one_of(*choices: str) -> Callable[[Any, str], Any]:
    check = _expecting(" or ".join(map(repr, choices)), lambda value: value in choices)
    spelt = {choice.replace("_", " "): choice for choice in choices}
    return lambda value, option: check(spelt.get(str(value).lower().replace("_", " "), value), option)


def _run_after(value: object, option: str) -> datetime | float:
    if isinstance(value, datetime) and value.year < 9000:
        return value
    if isinstance(value, int | float | timedelta):
        return seconds(value, option)
    raise InvalidValue(
        f"{option} must be a datetime before the year 9000 or a duration; got {value!r}.", option
    )


def _exception_types(value: Any, option: str) -> tuple[type[BaseException], ...]:
    kinds = tuple(value) if isinstance(value, tuple | list | set) else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise InvalidValue(f"{option} must be exception classes; got {value!r}.", option)
    return kinds


_flag = _expecting("True or False", lambda value: isinstance(value, bool))
_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "at_most_once": _flag,
    "concurrency_key": checked_key,
    "database": _expecting(
        "an alias in DATABASES", lambda value: isinstance(value, str) and value in settings.DATABASES
    ),
    "debounce": _positive,
    "detached": _flag,
    "fail_on": _exception_types,
    "heartbeat_timeout": _positive,
    "if_exists": _one_of("reuse", "reuse_open"),
    "isolation": _one_of("read committed", "repeatable read", "serializable"),
    "key": checked_key,
    "lock": _flag,
    "priority": _expecting(
        "a whole number from -100 to 100", lambda value: type(value) is int and abs(value) <= 100
    ),
    "queue": lambda value, option: checked_name(value, option, 100),
    "queue_timeout": _positive,
    "record_args": _flag,
    "retry": _expecting("a Retry, such as Retry(attempts=5)", lambda value: isinstance(value, Retry)),
    "run_after": _run_after,
    "tags": checked_tags,
    "timeout": _positive,
}


@dataclass(frozen=True)
class Options:
    at_most_once: bool = False
    concurrency_key: str | None = None
    database: str | None = None
    debounce: float | None = None
    detached: bool = False
    fail_on: tuple[type[BaseException], ...] = ()
    heartbeat_timeout: float | None = None
    if_exists: str | None = None
    isolation: str | None = None
    key: str | None = None
    lock: bool = True
    priority: int | None = None
    queue: str | None = None
    queue_timeout: float | None = None
    record_args: bool = True
    retry: Retry | None = None
    run_after: datetime | float | None = None
    tags: Mapping[str, str] | None = None
    timeout: float | None = None

    @property
    def needs_own_run(self) -> bool:
        """Whether a step with these options cannot simply run in its workflow's thread."""
        return bool(self.queue or self.key or self.run_after or self.concurrency_key)

    def updated(self, given: Mapping[str, Any], allowed: Collection[str] = _CHECKS.keys()) -> "Options":
        """None puts an option back to its default."""
        changed = object.__new__(Options)  # dataclasses.replace() would triple the cost of a using()
        values = vars(changed)
        values.update(vars(self))
        for option, value in given.items():
            if option not in allowed:
                raise InvalidValue(
                    f"There is no option {option!r} here. {suggestion(option, allowed)}", option
                )
            values[option] = getattr(Options, option) if value is None else _CHECKS[option](value, option)
        if changed.at_most_once and changed.retry and changed.retry.attempts != 1:
            raise InvalidValue("An at_most_once step is never tried again. Leave out retry.", "retry")
        return changed

    def attempt_overrides(self, declared: "Options") -> dict[str, Any]:
        """What another worker must be told, beyond the step's own declaration, to run it."""
        travelling = (
            "at_most_once",
            "heartbeat_timeout",
            "isolation",
            "lock",
            "record_args",
            "retry",
            "timeout",
        )
        return {
            option: value.as_json() if isinstance(value, Retry) else value
            for option in travelling
            if (value := getattr(self, option)) != getattr(declared, option)
        }

    def with_attempt_overrides(self, overrides: Mapping[str, Any]) -> "Options":
        retry = overrides.get("retry")
        return self.updated({**overrides, "retry": Retry(**retry)} if retry else overrides)
