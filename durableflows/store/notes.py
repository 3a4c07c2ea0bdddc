"""What the engine notes on a psycopg connection during an atomic step's transaction."""

import json
from typing import Any

import psycopg
from psycopg.errors import Diagnostic
from psycopg.pq import TransactionStatus
from psycopg.pq.abc import PGconn

from durableflows.store.records import Json

STEERED = "DF005"


class Notes:
    __slots__ = ("begun", "ended_early", "steering")

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.begun = self.ended_early = False
        self.steering: Json = {}

    def finds_open(self, pgconn: PGconn) -> bool:
        """A transaction that has begun and is open no more was ended by the step itself."""
        if pgconn.transaction_status != TransactionStatus.IDLE:
            return True
        self.ended_early = self.begun
        return False

    def hear(self, notice: Diagnostic) -> None:
        if notice.sqlstate == STEERED:
            self.steering = json.loads(notice.message_primary or "")


def notes_of(driver: psycopg.Connection[Any]) -> Notes:
    notes: Notes | None = getattr(driver, "durableflows_notes", None)
    if notes is None:
        notes = driver.durableflows_notes = Notes()  # type: ignore[attr-defined]
        driver.add_notice_handler(notes.hear)
    return notes
