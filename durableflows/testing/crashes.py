"""Where a scenario can crash, and the rollback between its reruns."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from typing import Any

from django.core import mail
from django.db import transaction

from durableflows.store.records import Claim, Json
from durableflows.testing import commits


class Crash(StrEnum):
    BEFORE = "before"
    AFTER = "after"


class CrashPlan:
    """Counts a scenario's checkpoints, and crashes at one of them."""

    def __init__(self, checkpoint: int | None = None, crash: Crash | None = None) -> None:
        self.checkpoints = 0
        self.happened = ""  # the crash in words, once it has
        self._checkpoint = checkpoint
        self._crash = crash

    def reach(self, claim: Claim, change: Json) -> Crash | None:
        if not (change["entries"] or change.keys() & {"effects", "ending"}):
            return None
        self.checkpoints += 1
        if self.checkpoints - 1 != self._checkpoint:
            return None
        self.happened = f"a crash {self._crash} the checkpoint of {_subject(change)} in {claim.workflow}"
        return self._crash


def _subject(change: Json) -> str:
    if not change["entries"]:
        return "the ending" if "ending" in change else "the run's state"
    entry = max(change["entries"], key=lambda entry: entry["position"])
    return f"{entry['kind']} {entry['name']} (position {entry['position']})"


@contextmanager
def rolled_back(database: str) -> Iterator[None]:
    """Undoes what is written to the test's databases, and the mail that is sent."""
    sent = list(getattr(mail, "outbox", ()))
    with ExitStack() as stack:
        for alias in {database, *(connection.alias for connection in commits.in_transactions())}:
            block: Any = transaction.atomic(alias)
            block._from_testcase = True  # as TestCase's own: a durable block may open inside it
            stack.enter_context(block)
            stack.callback(transaction.set_rollback, True, alias)
        try:
            yield
        finally:
            if hasattr(mail, "outbox"):
                mail.outbox[:] = sent
