"""What passes between the engine and the SQL functions. Ids are text and times are epoch seconds."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from durableflows import codec
from durableflows.statuses import EntryStatus
from durableflows.text import storable

Json = dict[str, Any]
# It reads as a call with no arguments, which the codec itself writes without the space.
ERASED_INPUT = "[[], {}]"


@dataclass(slots=True, eq=False)
class Entry:
    """A row of the history. The order of the fields is that of durableflows_history()."""

    position: int
    kind: str
    name: str
    status: str = EntryStatus.WAITING
    arguments: str | None = None
    digest: str | None = None
    outcome: str | None = None
    heartbeat: str | None = None
    attempts: int = 0
    setbacks: int = 0
    child: str | None = None
    started_at: float = 0
    wake_at: float | None = None
    ended_at: float | None = None  # None while it is open
    recorded: bool = True  # the row exists
    start: Json | None = None  # a child to start in the same commit
    child_is_step: bool = False
    found_no: Sequence[str] = ()  # the signals that a wait of no length looked for in vain

    def close(self, status: EntryStatus, outcome: str | None, now: float) -> None:
        self.status, self.outcome, self.ended_at = status, outcome, now

    def as_succeeded(self, outcome: str, now: float) -> "Entry":
        """A copy, for a commit that may yet fail, as on a deferred foreign key."""
        return Entry(
            self.position,
            self.kind,
            self.name,
            EntryStatus.SUCCEEDED,
            self.arguments,
            self.digest,
            outcome,
            attempts=self.attempts + 1,
            started_at=self.started_at,
            ended_at=now,
            recorded=self.recorded,
        )

    def refresh(self, stored: "Entry") -> None:
        for name in _PROGRESS:
            setattr(self, name, getattr(stored, name))

    def as_json(self) -> Json:
        stored = {name: value for name in _WRITTEN if (value := getattr(self, name)) is not None}
        if self.recorded:
            stored["recorded"] = True
        return stored


_PROGRESS = ("status", "outcome", "heartbeat", "attempts", "setbacks", "child", "wake_at", "ended_at")
_WRITTEN = ("position", "kind", "name", "arguments", "digest", "started_at", "start", *_PROGRESS)


class Letter(NamedTuple):
    """An unread signal or ask, as durableflows_unread() gives it."""

    id: int
    kind: str
    name: str
    payload: str
    is_plain: bool
    sent_at: float


@dataclass(slots=True, eq=False)
class Claim:
    """The right to advance one run. After `run`, the order of the fields is that of durableflows_take()."""

    run: str
    workflow: str
    key: str | None
    queue: str
    priority: int
    input: str
    input_is_plain: bool
    options: Json | None
    context: str | None
    tags: dict[str, str] | None
    parent: str | None
    history_start: int
    revision: int
    unstarted: bool
    due_at: float = 0
    steering: Json | None = None
    token: int = 0
    claimed_at: float = 0  # on the database's clock
    received_at: float = field(default_factory=time.monotonic)

    def now(self) -> float:
        """The database's time, whatever this host's clock says."""
        return self.time_of(time.monotonic())

    def time_of(self, moment: float) -> float:
        """The database's time at a reading of time.monotonic()."""
        return self.claimed_at + (moment - self.received_at)

    def change(self, **parts: Any) -> Json:
        return {"run": self.run, "token": self.token, "entries": [], **parts}

    def blocked(self, error: BaseException, reason: str, version: str) -> Json:
        stored = codec.encode_error(error)
        return self.change(
            release={"state": "blocked", "reason": storable(reason), "error": stored, "version": version}
        )

    def handed_back(self, *, untouched: bool = False) -> Json:
        release = {"state": "ready", "keep_place": True}
        return self.change(release=release | {"unstarted": True} if untouched and self.unstarted else release)


def parse_claims(answer: Json) -> list[Claim]:
    return [
        Claim(run, *answer["runs"][run], *answer["work"][run], answer["token"], answer["now"])  # type: ignore[call-arg]
        for run in answer["order"]
    ]
