"""Tries this process's code on recorded histories, and groups the runs that it would block."""

import re
import traceback
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from durableflows import codec
from durableflows.engine.replay import ReadOnlyHost, replay, unowned_claim
from durableflows.exceptions import ReplayError, UnknownWorkflow
from durableflows.operations.exports import Export
from durableflows.registry import definitions
from durableflows.statuses import RunStatus
from durableflows.store import replaying
from durableflows.store.history import Page
from durableflows.store.records import Claim, Json
from durableflows.store.sessions import Session

EXAMPLES_PER_CAUSE = 3
# A cause can hold a name that each run makes up, as a signal's, and the report must stay small.
MAX_CAUSES = 100
_OWN_CODE = str(Path(__file__).parents[1])


class _PreloadedHost(ReadOnlyHost):
    def __init__(self, database: str, first_page: Page, reader: Session | None = None) -> None:
        super().__init__(database, reader)
        self._first_page: Page | None = first_page

    def load_history(self, run: str, position: int) -> Page:
        page, self._first_page = self._first_page, None
        return page or super().load_history(run, position)


class _NothingNewer:
    """Stands for the database behind an export, which holds all that there is to read."""

    def call(self, function: str, request: Any) -> Json:
        return {"entries": [], "more": False, "children_ended": 0}


@dataclass(frozen=True)
class Replayed:
    claim: Claim
    problem: BaseException | None  # what would block the run
    already_blocked: bool = False


def _problem(host: ReadOnlyHost, claim: Claim) -> BaseException | None:
    if claim.workflow not in definitions():  # lookup() would search for a near name, for every run
        return UnknownWorkflow(
            f"No workflow or step is named {claim.workflow!r}. Keep it until its runs end."
        )
    return replay(host, claim)


def replay_export(export: Export, database: str) -> Replayed:
    """`database` is only what current_run() reports."""
    host = _PreloadedHost(database, Page(export.entries, False, None), _NothingNewer())
    return Replayed(export.claim, _problem(host, export.claim))


def count_open_runs(database: str, workflows: Collection[str] = ()) -> int:
    return replaying.open_work(database, workflows).count()


def replay_open_runs(database: str, workflows: Collection[str] = ()) -> Iterator[Replayed]:
    for run, page in replaying.open_runs(database, workflows):
        claim = unowned_claim(run)
        yield Replayed(
            claim, _problem(_PreloadedHost(database, page), claim), run.status == RunStatus.BLOCKED
        )


def cause_of(problem: BaseException) -> str:
    """The problem without what differs from run to run, such as arguments and positions."""
    if isinstance(problem, UnknownWorkflow) and problem.__traceback__ is None:
        return "This code has no workflow or step of this name"
    if isinstance(problem, ReplayError) and problem.position is not None:
        recorded, found = (
            re.sub(r"(?<=\w)\((?!\) handler).*", "", side, flags=re.DOTALL)
            for side in (problem.recorded, problem.found)
        )
        if recorded == found:
            return f"The arguments of {recorded} have changed"
        return f"Recorded: {recorded}. Found: {found}"
    places = [
        f" at {frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(problem.__traceback__)
        if not frame.f_code.co_filename.startswith(_OWN_CODE)
    ]
    return type(problem).__name__ + places[-1] if places else _message(problem)


def _message(problem: BaseException) -> str:
    error = codec.describe_error(codec.encode_error(problem))
    return f"{type(problem).__name__}: {error.message}"


@dataclass
class Cause:
    workflow: str
    cause: str
    message: str  # the first example's, in full
    runs: int = 0
    already_blocked: int = 0
    examples: list[Json] = field(default_factory=list)


class Report:
    def __init__(self) -> None:
        self.replayed = 0
        self.would_block = 0
        self._causes: dict[tuple[str, str], Cause] = {}

    def add(self, outcome: Replayed) -> None:
        self.replayed += 1
        if outcome.problem is None:
            return
        self.would_block += 1
        claim = outcome.claim
        key = (claim.workflow, cause_of(outcome.problem))
        if key not in self._causes and len(self._causes) >= MAX_CAUSES:
            key = (claim.workflow, "Other causes")
        if key not in self._causes:
            self._causes[key] = Cause(*key, _message(outcome.problem))
        cause = self._causes[key]
        cause.runs += 1
        cause.already_blocked += outcome.already_blocked
        if len(cause.examples) < EXAMPLES_PER_CAUSE:
            cause.examples.append({"id": claim.run, "key": claim.key})

    @property
    def causes(self) -> list[Cause]:
        """The commonest first."""
        return sorted(self._causes.values(), key=lambda cause: -cause.runs)
