"""One pass of a run's code over its history: positions, unwritten changes and the ways out."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from durableflows import codec
from durableflows.conf import config
from durableflows.engine.history import History, describe, mismatch, same_arguments, set_arguments
from durableflows.engine.host import ClaimLost, HistoryStale, Host
from durableflows.engine.unwinding import Unwind, break_out_of_loop
from durableflows.exceptions import (
    Cancelled,
    DurableFlowsError,
    NonRetryableError,
    RunFailed,
    UndecodableValue,
    UsageError,
    ValueTooLarge,
    WaitTimeout,
)
from durableflows.registry import Definition, definitions
from durableflows.statuses import EntryKind, EntryStatus
from durableflows.store.records import Claim, Entry, Json
from durableflows.text import storable

MAX_SWALLOWED_UNWINDS = 1000
MAX_UNWRITTEN_ENTRIES = 250
MAX_UNWRITTEN_BYTES = 4 * 1024 * 1024
# Set on an exception that a step, child or wait raised into the workflow: that call's position.
FAILED_AT = "_durableflows_position"


class Execution:
    def __init__(self, host: Host, claim: Claim, definition: Definition) -> None:
        self.host = host
        self.claim = claim
        self.definition = definition
        self.history = History(
            partial(host.load_history, claim.run), claim.history_start, empty=claim.unstarted
        )
        self.tags: dict[str, str] = (claim.options or {}).get("first_tags", claim.tags) or {}
        self.patches: dict[str, bool] = {}
        self.handlers: dict[tuple[str, str], Any] = {}  # by ("signal" | "ask" | "query", name)
        self.in_handler = False
        self.mailbox: Any = None

        self.cancel_reason: str | None = None
        self.cancel_raised = False
        self.stop_wanted = False
        self.heed(claim.steering)

        # Calls with no outside effect wait here, and are written with or before the next one that has.
        self.unwritten: dict[int, Entry] = {}
        self.effects: Json = {}
        self._unwritten_bytes = 0

        self.unwinding = False
        self.last_change: Json | None = None  # what the host writes once the function has been left
        self.problem: BaseException | None = None  # what blocked the run
        self.at_end_of_history: Callable[[], None] | None = None  # a query, answered before unwinding
        self._swallowed = 0

    # Positions

    def require_running(self, call: str) -> None:
        if self.unwinding:
            self._swallowed += 1
            if self._swallowed < MAX_SWALLOWED_UNWINDS:
                raise Unwind
            self._prepare_block(
                UsageError(
                    f"The workflow keeps catching BaseException around {call}, so it can never wait. "
                    "Catch Exception instead."
                )
            )
            break_out_of_loop()
        if self.in_handler:
            self.block(
                UsageError(
                    f"A handler or a condition called {call}. They may only use local state: "
                    "set a variable there, and act on it in the workflow after condition()."
                )
            )

    def next_recorded(self, kind: str, name: str) -> Entry | None:
        """The entry for the coming call, past the markers of deprecated patches that are gone from the code."""
        while True:
            entry = self.history.peek()
            if entry is None or entry.kind != EntryKind.PATCH or entry.outcome != '"deprecated"':
                return entry
            if (entry.kind, entry.name) == (kind, name):
                return entry
            self.history.advance()

    def enter(
        self, kind: str, name: str, arguments: str | None = None, function: Callable[..., Any] | None = None
    ) -> Entry:
        """Takes the next position: its recorded entry, or a new one that the caller is to save."""
        if self.unwinding or self.in_handler:
            self.require_running(name)
        entry = self.next_recorded(kind, name)
        if entry is None:
            return self.new_entry(kind, name, arguments, function)
        if (
            entry.name != name
            or entry.kind != kind
            or (
                arguments is not None
                and arguments != entry.arguments
                and not same_arguments(entry, arguments)
            )
        ):
            self.mismatch(entry, describe(Entry(entry.position, kind, name, arguments=arguments), function))
        self.history.advance()
        return entry

    def new_entry(
        self, kind: str, name: str, arguments: str | None = None, function: Callable[..., Any] | None = None
    ) -> Entry:
        self.require_live()
        limit = config().MAX_HISTORY_ENTRIES
        if self.history.position - self.claim.history_start >= limit and kind != EntryKind.CONTINUATION:
            self.block(
                ValueTooLarge(
                    f"The history has reached MAX_HISTORY_ENTRIES ({limit:,}). "
                    "Call continue_as_new() before it does, or raise the setting."
                )
            )
        entry = Entry(self.history.position, kind, name, started_at=self.claim.now(), recorded=False)
        if arguments is not None:
            set_arguments(entry, arguments, function)
        self.history.advance()
        return entry

    def require_live(self) -> None:
        """Marks the point past which a read-only replay cannot go."""
        if self.host.read_only:
            if self.at_end_of_history:
                self.at_end_of_history()
            self.leave(None)

    @property
    def replaying(self) -> bool:
        return self.unwinding or self.host.read_only or self.history.peek() is not None

    # Writing

    def save(self, entry: Entry, size: int = 0) -> None:
        self.unwritten[entry.position] = entry
        self._unwritten_bytes += size + len(entry.outcome or "")
        full = len(self.unwritten) >= MAX_UNWRITTEN_ENTRIES or self._unwritten_bytes >= MAX_UNWRITTEN_BYTES
        # A look for signals that has found none stays unwritten, so that an ending can take it back.
        if full and not (entry.wake_at == entry.started_at and entry.outcome is None):
            self.flush()

    def close(self, entry: Entry, status: EntryStatus, outcome: str | None = None) -> None:
        entry.close(status, outcome, self.claim.now())
        self.save(entry)

    def change(self, *more: Entry, **parts: Any) -> Json:
        entries = self.unwritten | {entry.position: entry for entry in more}
        if self.effects:
            parts["effects"] = self.effects
        return self.claim.change(entries=[entry.as_json() for entry in entries.values()], **parts)

    @property
    def letters_taken(self) -> list[int]:
        """The inbox items that have been read, though the database does not know it yet."""
        return [consumed["item"] for consumed in self.effects.get("consumed", ())]

    def flush(self) -> None:
        if self.unwritten or self.effects:
            self.note_written(self.write(self.change()))

    def write(self, change: Json) -> Json:
        try:
            return self.host.write(change)
        except ClaimLost:
            self.leave(None)
        except HistoryStale:
            self.leave(self.claim.handed_back())
        except Exception as error:
            self.block(error)

    def note_written(self, answer: Json) -> None:
        if not (answer or self.unwritten or self.effects):
            return
        children = iter(answer.get("children") or ())
        for entry in self.unwritten.values():
            entry.recorded = True
            if entry.start is not None:
                entry.child, entry.start = next(children), None
        self.unwritten, self.effects, self._unwritten_bytes = {}, {}, 0
        self.heed(answer)

    # Steering

    def heed(self, steering: Json | None) -> None:
        if steering:
            self.cancel_reason = self.cancel_reason or steering["cancel"]
            self.stop_wanted = steering["stop"]

    def poll_steering(self) -> None:
        self.heed(self.write(self.claim.change()))

    @property
    def cancel_pending(self) -> bool:
        return self.cancel_reason is not None and not self.cancel_raised and self.history.peek() is None

    def raise_cancel(self, interrupted: Entry | None) -> NoReturn:
        # Both entries go in one write: neither means anything on replay without the other.
        event = self.new_entry(EntryKind.CANCEL, self.cancel_reason or "")
        if interrupted is not None and interrupted.child is None and interrupted.start is None:
            interrupted.close(EntryStatus.CANCELLED, None, self.claim.now())
            self.unwritten[interrupted.position] = interrupted
        self.effects["cancel"] = event.name
        self.close(event, EntryStatus.SUCCEEDED)
        self.flush()  # so that it reaches the children that exist now, and none that clean-up starts
        self.cancel_raised = True
        raise Cancelled(event.name)

    # Outcomes

    def decoded(self, text: str | None) -> Any:
        try:
            return codec.decode(text or "null")
        except UndecodableValue as error:
            self.block(error)

    def outcome_of(self, entry: Entry, raised_at: int | None = None) -> Any:
        if entry.status == EntryStatus.SUCCEEDED:
            return self.decoded(entry.outcome)
        raise self.failure_of(entry, raised_at)

    def failure_of(self, entry: Entry, raised_at: int | None = None) -> BaseException:
        error = codec.decode_error(entry.outcome or "")
        if entry.status != EntryStatus.FAILED:  # a child's cancel is not this run's
            cause, error = error, RunFailed(f"{entry.name} was {entry.status}: {error}")
            error.__cause__ = cause
        vars(error)[FAILED_AT] = entry.position if raised_at is None else raised_at
        return error

    def is_failure(self, error: BaseException) -> bool:
        """Whether this ends the run and undoes its sagas. Any other exception is a bug in the workflow."""
        return (
            FAILED_AT in vars(error)
            or isinstance(error, (WaitTimeout, Cancelled, *self.definition.options.fail_on))
            or (isinstance(error, NonRetryableError) and not isinstance(error, DurableFlowsError))
        )

    # Ways out

    def leave(self, change: Json | None) -> NoReturn:
        self.unwinding, self.last_change = True, change
        raise Unwind

    def hand_back(self) -> NoReturn:
        self.leave(self.change(release=self.claim.handed_back()["release"]))

    def suspend(
        self, reason: str, waiting: Entry | None, wake_at: float | None, children: int | None
    ) -> None:
        """Gives the run up until it is woken. Returns only if the host kept this stack warm until then."""
        release = {
            "state": "waiting",
            "reason": storable(reason),
            "wake_at": wake_at,
            "wake_at_children": children,
        }
        length = self.history.position - self.claim.history_start
        if not self.host.keeps_warm(length, None if wake_at is None else wake_at - self.claim.now()):
            self.leave(self.change(release=release))
        self.flush()
        claim = self.host.wait_warm(self.claim, self.change(release=release))
        if claim is None:
            self.leave(None)
        self.claim, self.stop_wanted = claim, False
        self.heed(claim.steering)
        self.history.catch_up(waiting)

    def mismatch(self, recorded: Entry, found: str) -> NoReturn:
        known = definitions().get(recorded.name)
        self.block(mismatch(recorded.position, describe(recorded, known.function if known else None), found))

    def block(self, error: BaseException, reason: str | None = None) -> NoReturn:
        self._prepare_block(error, reason)
        raise Unwind

    def block_on(self, stored_error: str | None, what: str, advice: str) -> NoReturn:
        shown = codec.describe_error(stored_error or "")  # str() of the error itself would show its secrets
        self.block(
            codec.decode_error(stored_error or ""), f"{what} ({shown.type}: {shown.message}). {advice}"
        )

    def _prepare_block(self, error: BaseException, reason: str | None = None) -> None:
        if reason is None:
            message = codec.describe_error(codec.encode_error(error)).message
            reason = message if isinstance(error, DurableFlowsError) else f"{type(error).__name__}: {message}"
        # What is unwritten came from code that is about to be mended, and is dropped as in a crash.
        self.unwinding, self.problem = True, error
        self.last_change = self.claim.blocked(error, reason, self.host.version)
