"""Mocks that stand for the functions of steps and workflows."""

import inspect
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any
from unittest.mock import Mock

from asgiref.sync import async_to_sync, sync_to_async

from durableflows.outbox.handlers import received_message
from durableflows.registry import Definition, definitions, lookup
from durableflows.statuses import RunKind
from durableflows.testing.commits import replaced


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def _definition_of(target: Callable[..., Any] | str) -> Definition:
    if isinstance(target, Definition | str):
        return lookup(target if isinstance(target, str) else target.name)
    for known in definitions().values():  # @outbox_handler gives back the plain function
        if known.kind == RunKind.DELIVERY and inspect.unwrap(known.function) is inspect.unwrap(target):
            return known
    raise TypeError(f"mock() takes a step, a workflow, an outbox handler or the name of one; got {target!r}.")


class Mocks:
    """They go by name, so one also stands for the step's using() variants, on whatever queue."""

    def __init__(self) -> None:
        self._mocks: dict[str, tuple[Mock, dict[str, Any]]] = {}
        self._undo = ExitStack()

    def add(self, target: Callable[..., Any] | str, options: dict[str, Any]) -> Mock:
        definition = _definition_of(target)
        is_handler = definition.kind == RunKind.DELIVERY

        def spec() -> None: ...

        # With the signature, assertions match an argument by position or by keyword.
        vars(spec)["__signature__"] = (
            inspect.signature(inspect.unwrap(definition.function)) if is_handler else definition.signature
        )
        # A step's result is stored, and the Mock that a Mock returns by default cannot be.
        options = options if "wraps" in options else {"return_value": None} | options
        mock = Mock(spec=spec, name=definition.name, **options)
        self._mocks[definition.name] = mock, options
        self._undo.enter_context(replaced(definition, function=self._stand_in(definition)))
        return mock

    def _stand_in(self, definition: Definition) -> Callable[..., Any]:
        """For plain calls and child workflows. A variant made now keeps it, so it must outlive its mock."""
        original = definition.function

        @wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            return (self.function_for(definition.name) or original)(*args, **kwargs)

        @wraps(original)
        async def acall(*args: Any, **kwargs: Any) -> Any:
            mocked = self.function_for(definition.name)
            return await (sync_to_async(mocked) if mocked else original)(*args, **kwargs)

        return acall if definition.is_async else call

    def function_for(self, name: str) -> Callable[..., Any] | None:
        if name not in self._mocks:
            return None

        def call(*args: Any, **kwargs: Any) -> Any:
            if lookup(name).kind == RunKind.DELIVERY:
                args = (received_message(*args),)
            result = self._mocks[name][0](*args, **kwargs)
            return async_to_sync(_awaited)(result) if inspect.isawaitable(result) else result

        return call

    def saved(self) -> Callable[[], None]:
        """Gives a function that drops later mocks, and makes these ones as good as new."""
        kept = dict(self._mocks)

        def restore() -> None:
            self._mocks = dict(kept)
            for mock, options in kept.values():
                mock.reset_mock()
                if isinstance(effects := options.get("side_effect"), list | tuple):
                    mock.side_effect = effects

        return restore

    def close(self) -> None:
        self._mocks = {}
        self._undo.close()
