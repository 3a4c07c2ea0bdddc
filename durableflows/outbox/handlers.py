"""@outbox_handler. A delivery is a run whose one step is the handler."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import update_wrapper
from typing import Any, TypedDict, TypeVar, Unpack
from uuid import UUID, uuid4

from django.core.exceptions import ImproperlyConfigured

from durableflows import registry
from durableflows.conf import topic_patterns
from durableflows.durations import Duration
from durableflows.engine.attempt import current_step
from durableflows.options import Options
from durableflows.retry import Retry
from durableflows.statuses import RunKind
from durableflows.store import outbox
from durableflows.text import utc

DEFAULTS = Options(retry=Retry(attempts=10), record_args=False)  # the run's input holds them already


@dataclass(frozen=True)
class Message:
    """What a handler gets. The defaults are for calling a handler in a test."""

    topic: str
    payload: Any = None
    key: str | None = None
    id: UUID = field(default_factory=uuid4)  # the same for every handler and attempt
    attempt: int = 1
    published_at: datetime = field(default_factory=lambda: datetime.now(UTC))


class HandlerOptions(TypedDict, total=False):
    retry: Retry | None
    timeout: Duration | None
    heartbeat_timeout: Duration | None
    queue: str | None


H = TypeVar("H", bound=Callable[[Message], object])


def outbox_handler(
    *topics: str, name: str | None = None, **options: Unpack[HandlerOptions]
) -> Callable[[H], H]:
    """The function gets each message whose topic matches, at least once. In a topic, * stands for any text."""
    if not topics or callable(topics[0]):
        raise ImproperlyConfigured('Say which topics the handler is for, as in @outbox_handler("order.*").')
    patterns = topic_patterns(topics, "topics")
    given = {option: value for option, value in options.items() if (option, value) != ("retry", None)}
    declared = DEFAULTS.updated(given, HandlerOptions.__optional_keys__)

    def decorate(function: H) -> H:
        _require_handler(function)
        definition = registry.Definition(_as_step(function), name, RunKind.DELIVERY, declared)
        registry.register(definition)
        outbox.subscribe(definition.name, patterns, definition.queue)
        return function

    return decorate


def _require_handler(function: Any) -> None:
    lazy = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    if lazy or isinstance(function, registry.Definition):
        raise ImproperlyConfigured(f"An outbox handler must be a plain function; got {function!r}.")
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise ImproperlyConfigured(
            f"Outbox handler {function!r} must take one argument, the message."
        ) from None


def received_message(
    message_id: str, topic: str, key: str | None, payload: Any, published_at: float
) -> Message:
    """Takes a delivery's input, as durableflows_start_deliveries() writes it."""
    return Message(topic, payload, key, UUID(message_id), current_step().attempt, utc(published_at))


def _as_step(handler: Callable[[Message], Any]) -> Callable[..., Any]:
    """What the handler returns is dropped, so that a value which cannot be stored fails no delivery."""

    def deliver(*parts: Any) -> None:
        handler(received_message(*parts))

    async def adeliver(*parts: Any) -> None:
        await handler(received_message(*parts))

    step = update_wrapper(adeliver if inspect.iscoroutinefunction(handler) else deliver, handler)
    vars(step)["__signature__"] = inspect.signature(received_message)
    return step
