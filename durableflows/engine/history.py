"""A cursor over the recorded history, and the comparison of calls with it."""

from collections import deque
from collections.abc import Callable
from typing import Any

from durableflows import codec
from durableflows.exceptions import InvalidValue, ReplayError
from durableflows.statuses import EntryKind
from durableflows.store.history import Page
from durableflows.store.records import Entry

# Longer arguments are kept as a digest and a preview.
MAX_RECORDED_ARGUMENTS = 4000
PREVIEW_LENGTH = 500


class History:
    """Holds one page at a time and forgets each entry once it is passed."""

    def __init__(self, load: Callable[[int], Page], start: int, *, empty: bool) -> None:
        self.position = start
        self._load = load
        self._ahead: deque[Entry] = deque()
        self._more = not empty

    def peek(self) -> Entry | None:
        """The entry at the current position; None at the end, where the run is live."""
        if self._ahead:
            return self._ahead[0]
        if self._more:
            entries, self._more, _ = self._load(self.position)
            self._ahead.extend(entries)
        return self._ahead[0] if self._ahead else None

    def advance(self) -> None:
        self.position += 1
        if self._ahead:
            self._ahead.popleft()

    def catch_up(self, waiting: Entry | None) -> None:
        """Takes in what other workers recorded while this stack was kept warm."""
        self._ahead.clear()
        self._more = True
        if waiting is not None:
            entries, self._more, _ = self._load(waiting.position)
            waiting.refresh(entries[0])
            self._ahead.extend(entry for entry in entries if entry.position >= self.position)


def set_arguments(entry: Entry, arguments: str, function: Callable[..., Any] | None) -> None:
    if len(arguments) <= MAX_RECORDED_ARGUMENTS:
        entry.arguments = arguments
    else:
        entry.arguments = codec.show_call(arguments, function, PREVIEW_LENGTH)
        entry.digest = codec.digest(arguments)


def same_arguments(entry: Entry, arguments: str) -> bool:
    if entry.digest is not None:
        return entry.digest == codec.digest(arguments)
    if entry.arguments is None or codec.canonical(entry.arguments) == codec.canonical(arguments):
        return True
    try:  # a dataclass may have gained a field with a default since
        return codec.canonical(codec.encode_call(*codec.decode_call(entry.arguments))) == codec.canonical(
            arguments
        )
    except InvalidValue:
        return False


def describe(entry: Entry, function: Callable[..., Any] | None = None) -> str:
    if entry.arguments is None or entry.kind in (EntryKind.TIMER, EntryKind.HANDLED, EntryKind.ASKED):
        return f"{entry.kind} {entry.name}"
    shown = entry.arguments if entry.digest else codec.show_call(entry.arguments, function, PREVIEW_LENGTH)
    return f"{entry.kind} {entry.name}({shown})"


def mismatch(position: int, recorded: str, found: str) -> ReplayError:
    error = ReplayError(
        f"The code no longer fits the history at position {position}. Recorded: {recorded}. Found: {found}. "
        "Restore the old order of calls, or guard the change with patched()."
    )
    error.position, error.recorded, error.found = position, recorded, found
    return error
