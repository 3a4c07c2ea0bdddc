"""Group commit: one connection writes whatever has gathered while the last commit was under way."""

import threading
import time
from collections.abc import Callable

import psycopg

from durableflows.engine.host import ClaimLost, HistoryStale
from durableflows.store import wire
from durableflows.store.records import Claim, Json
from durableflows.store.sessions import ServiceSession
from durableflows.worker.outages import Outage, log

MAX_BATCH_BYTES = 16 * 1024 * 1024
# No thread waits for a release or an ending, so on a busy worker they gather this long.
LINGER = 0.1
# An ending that met a sender's open transaction is tried again this often.
ENDING_RETRY = 0.05
SLOW = 0.5


class Ticket:
    __slots__ = ("answer", "change", "claim", "done", "error", "text")

    def __init__(self, change: Json, claim: Claim | None = None) -> None:
        self.change = change
        self.text = wire.dumps(change)
        self.claim = claim  # set on a run's last change, which nobody waits for
        self.answer: Json | None = None
        self.error: Exception | None = None
        self.done = threading.Lock()
        self.done.acquire()


class Writer:
    def __init__(
        self,
        session: ServiceSession,
        version: str,
        is_busy: Callable[[], bool],
        on_finished: Callable[[list[tuple[Claim, Json | None, bool]]], None],
    ) -> None:
        self._session = session
        self._version = version
        self._is_busy = is_busy
        # Gets each claim, its last change if that was written, and whether the run ended.
        self._on_finished = on_finished
        self._changed = threading.Condition(threading.Lock())
        self._awaited: list[Ticket] = []
        self._last: list[Ticket] = []
        self._last_due_at = 0.0
        self._postponed: list[Ticket] = []
        self._postponed_until = 0.0
        self._writing = False
        self._outage = Outage("checkpoint writer")

    def write(self, change: Json, on_slow: Callable[[], None]) -> Json:
        ticket = Ticket(change)
        with self._changed:
            self._awaited.append(ticket)
            self._changed.notify()
        while not ticket.done.acquire(timeout=SLOW):
            on_slow()
        if ticket.error is not None:
            raise HistoryStale if wire.is_already_recorded(ticket.error) else ticket.error
        if ticket.answer is None:
            raise ClaimLost
        return ticket.answer

    def finish(self, claim: Claim, change: Json) -> None:
        ticket = Ticket(change, claim)
        with self._changed:
            if not self._last:
                self._last_due_at = time.monotonic() + LINGER
            self._last.append(ticket)
            if len(self._last) == 1 or not self._is_busy():
                self._changed.notify()

    @property
    def is_idle(self) -> bool:
        with self._changed:
            return not (self._writing or self._awaited or self._last)

    def run(self) -> None:
        while True:
            tickets = self._take()
            while tickets:
                count, size = 0, 0
                while count < len(tickets) and size < MAX_BATCH_BYTES:
                    count, size = count + 1, size + len(tickets[count].text)
                self._commit(tickets[:count])
                tickets = tickets[count:]

    def _take(self) -> list[Ticket]:
        with self._changed:
            while True:
                self._writing, now = False, time.monotonic()
                tickets, self._awaited = self._awaited, []
                if self._last and (now >= self._last_due_at or not self._is_busy()):
                    tickets, self._last = tickets + self._last, []
                if self._postponed and now >= self._postponed_until:
                    tickets, self._postponed = tickets + self._postponed, []
                if tickets:
                    self._writing = True
                    return tickets
                waits = [(self._last, self._last_due_at), (self._postponed, self._postponed_until)]
                self._changed.wait(min((until - now for held, until in waits if held), default=None))

    def _commit(self, tickets: list[Ticket]) -> None:
        try:
            result = self._send(tickets)
        except psycopg.Error as error:
            if len(tickets) == 1:
                self._refused(tickets[0], error)
            else:  # one bad change must not fail the others
                for ticket in tickets:
                    self._commit([ticket])
            return

        finished, owned, ended = [], set(result["owned"]), set(result["ended"])
        for ticket, answer in zip(tickets, result["answers"], strict=True):
            claim, ending = ticket.claim, ticket.change.get("ending")
            if claim is None:
                ticket.answer = answer
                ticket.done.release()
            elif ending is None:
                finished.append((claim, None if answer is None else ticket.change, False))
            elif claim.run in ended or claim.run not in owned:
                finished.append((claim, ticket.change if claim.run in ended else None, claim.run in ended))
            else:
                if not self._postponed:
                    self._postponed_until = time.monotonic() + ENDING_RETRY
                self._postponed.append(Ticket(claim.change(ending=ending), claim))
        if finished:
            self._on_finished(finished)

    def _send(self, tickets: list[Ticket]) -> Json:
        """Sending twice is safe: a change that did land is then fenced out, refused or without effect."""
        request = f"[{','.join(ticket.text for ticket in tickets)}]"
        result: Json = self._outage.wait_out(lambda: self._session.call_with_text("write", request))
        return result

    def _refused(self, ticket: Ticket, error: psycopg.Error) -> None:
        claim = ticket.claim
        if claim is None:
            ticket.error = error
            ticket.done.release()
        elif wire.is_already_recorded(error):
            self._commit([Ticket(claim.handed_back(), claim)])
        elif ticket.change["entries"] or "ending" in ticket.change or "effects" in ticket.change:
            change = claim.blocked(error, f"The database refused its checkpoint: {error}", self._version)
            self._commit([Ticket(change, claim)])
        else:
            log.error("Run %s could not be released: %s", claim.run, error)
            self._on_finished([(claim, None, False)])
