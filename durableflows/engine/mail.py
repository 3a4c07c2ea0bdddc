"""Signals and asks on their way from the inbox to workflow code, and their replay."""

import inspect
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, overload

from durableflows import codec
from durableflows.engine.announcements import label, log
from durableflows.engine.execution import Execution
from durableflows.engine.history import describe
from durableflows.exceptions import Cancelled, InvalidValue
from durableflows.statuses import EntryKind, EntryStatus, InboxKind
from durableflows.store import history
from durableflows.store.records import Entry, Letter
from durableflows.text import checked_name

T = TypeVar("T")
_HANDLER_KINDS = {EntryKind.HANDLED.value: InboxKind.SIGNAL, EntryKind.ASKED.value: InboxKind.ASK}


class WorkflowSignal(Generic[T]):
    """A signal's name and the type of its payload. It stands wherever a name does."""

    @overload
    def __init__(self, name: str, payload_type: type[T]) -> None: ...
    @overload
    def __init__(self: "WorkflowSignal[Any]", name: str, payload_type: object = ...) -> None: ...
    def __init__(self, name: str, payload_type: Any = Any) -> None:
        self.name = checked_name(name, "name")
        self.payload_type = payload_type

    def __repr__(self) -> str:
        return f"<signal {self.name}>"

    def accept(self, payload: Any) -> Any:
        """The payload as the declared type. Plain data is converted, as it would be from SQL."""
        try:
            codec.check_instance(payload, self.payload_type, "payload")
        except InvalidValue:
            return codec.convert(codec.to_plain(payload), self.payload_type, "payload")
        return payload


def as_signal(signal: str | WorkflowSignal[Any]) -> WorkflowSignal[Any]:
    return signal if isinstance(signal, WorkflowSignal) else WorkflowSignal(signal)


@dataclass
class Handler:
    signal: WorkflowSignal[Any]
    function: Callable[..., Any]
    validate: Callable[..., Any] | None = None


def _takes_payload(function: Callable[..., Any]) -> bool:
    try:
        return bool(inspect.signature(function).parameters)
    except ValueError:  # a built-in, such as set.add
        return True


def call_handler(execution: Execution, function: Callable[..., T], *args: Any) -> T:
    execution.in_handler = True
    try:
        return function(*args)
    finally:
        execution.in_handler = False


def _call_with_payload(execution: Execution, function: Callable[..., Any], payload: str | None) -> Any:
    return call_handler(
        execution, function, *([execution.decoded(payload)] if _takes_payload(function) else [])
    )


def _apply(execution: Execution, handler: Handler, kind: str, payload: str | None) -> dict[str, str]:
    """Runs a handler. An ask's error is its answer; a signal handler's is a bug in the workflow."""
    try:
        result = _call_with_payload(execution, handler.function, payload)
        return {"answer": codec.encode(result, "answer")} if kind == InboxKind.ASK else {}
    except Exception as error:
        if kind == InboxKind.SIGNAL:
            execution.block(error)
        return {"error": codec.encode_error(error)}


def replay_events(execution: Execution) -> None:
    """Repeats what happened to the run during the call that it has just entered."""
    while event := execution.history.peek():
        if event.kind == EntryKind.CANCEL:
            execution.history.advance()
            execution.cancel_raised = True
            raise Cancelled(event.name)
        kind = _HANDLER_KINDS.get(event.kind)
        if kind is None:
            return
        handler = execution.handlers.get((kind, event.name))
        if handler is None:
            execution.mismatch(event, f"no on_{kind}() handler for {describe(event)}")
        _apply(execution, handler, kind, event.outcome)
        execution.history.advance()


class Mailbox:
    """The unread letters that the current wait has a use for, in order of arrival."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._letters: deque[Letter] = deque()
        self._read_for: object = None
        self._exhausted = False

    def expect(self, awaited: str | None) -> None:
        execution = self._execution
        self.signals = [name for kind, name in execution.handlers if kind == InboxKind.SIGNAL]
        self._asks = [name for kind, name in execution.handlers if kind == InboxKind.ASK]
        if awaited is not None:
            self.signals.append(awaited)
        self._exhausted = not (self.signals or self._asks)
        if self._read_for != (wanted := (execution.claim, self.signals, self._asks)):
            self._read_for = wanted
            self._letters.clear()

    def peek(self) -> Letter | None:
        if not self._letters and not self._exhausted:
            execution = self._execution
            reader, run = execution.host.reader, execution.claim.run
            letters = history.unread(reader, run, self.signals, self._asks, execution.letters_taken)
            self._letters.extend(letters)
            self._exhausted = len(letters) < history.LETTERS_PER_READ
        return self._letters[0] if self._letters else None

    def consume(self, entry: Entry, signal: WorkflowSignal[Any]) -> bool:
        """Closes a wait_for_signal() with the next letter. False if that was unfit, and was turned away."""
        letter = self._letters.popleft()
        try:
            payload = self._payload(letter, signal)
        except InvalidValue as error:
            self._turn_away(letter, error)
            return False
        self._mark(letter, entry.position)
        self._execution.close(entry, EntryStatus.SUCCEEDED, payload)
        return True

    def handle(self) -> None:
        """Gives the next letter to its handler."""
        execution, letter = self._execution, self._letters.popleft()
        handler: Handler = execution.handlers[letter.kind, letter.name]
        try:
            payload = self._payload(letter, handler.signal, handler.function)
            if handler.validate:
                _call_with_payload(execution, handler.validate, payload)
        except Exception as error:
            self._turn_away(letter, error)
            return
        reply = _apply(execution, handler, letter.kind, payload)
        event = execution.new_entry(
            EntryKind.ASKED if letter.kind == InboxKind.ASK else EntryKind.HANDLED, letter.name
        )
        self._mark(letter, event.position, **reply)
        execution.close(event, EntryStatus.SUCCEEDED, payload)

    def _payload(
        self, letter: Letter, signal: WorkflowSignal[Any], function: Callable[..., Any] | None = None
    ) -> str:
        if not letter.is_plain:
            if signal.payload_type is Any:
                return letter.payload
            return codec.encode(signal.accept(self._execution.decoded(letter.payload)), "payload")
        plain = codec.parse_plain(letter.payload)
        if signal.payload_type is Any and inspect.isfunction(getattr(function, "__func__", function)):
            assert function is not None
            if _takes_payload(function):
                return codec.encode(codec.convert_call(function, [plain])[0][0], "payload")
        return codec.encode(codec.convert(plain, signal.payload_type, "payload"), "payload")

    def _turn_away(self, letter: Letter, error: Exception) -> None:
        execution = self._execution
        self._mark(letter, execution.history.position - 1, error=codec.encode_error(error))
        if letter.kind == InboxKind.SIGNAL:
            log.warning("%s turned away signal %r: %s", label(execution.claim), letter.name, error)
        else:
            execution.flush()  # the asker is waiting

    def _mark(self, letter: Letter, position: int, **reply: str) -> None:
        consumed = {"item": letter.id, "position": position, **reply}
        self._execution.effects.setdefault("consumed", []).append(consumed)
