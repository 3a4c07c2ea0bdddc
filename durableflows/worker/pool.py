"""The threads that advance runs, and the warm runs that are parked on threads of their own."""

import threading
import time
from collections import deque
from collections.abc import Callable

from durableflows.store.records import Claim

IDLE_SECONDS = 60
MAX_WARM_RUNS = 32
WARM_SECONDS = 60


class Seat:
    """Where a thread waits to be given a claim."""

    __slots__ = ("claim", "filled")

    def __init__(self) -> None:
        self.claim: Claim | None = None  # set for as long as the thread holds a slot
        self.filled = threading.Lock()
        self.filled.acquire()

    def fill(self, claim: Claim | None) -> None:
        self.claim = claim
        self.filled.release()


class Pool:
    """At most `size` threads hold a slot. They start on demand, and the most recently used goes first."""

    def __init__(self, size: int, advance: Callable[[Seat], None], on_room: Callable[[], None]) -> None:
        self.size = size
        self.active = 0
        self.backlog: deque[Claim] = deque()  # claimed, and about to start
        self.completed = 0
        self.refill_below = 0  # call on_room() once the backlog is no longer than this
        self._advance = advance
        self._on_room = on_room
        self._lock = threading.Lock()
        self._idle: list[Seat] = []
        self._warm: dict[str, Seat] = {}

    @property
    def runs_low(self) -> bool:
        return len(self.backlog) <= self.refill_below

    def submit(self, claims: list[Claim], *, first: bool) -> None:
        with self._lock:
            if first:
                self.backlog.extendleft(reversed(claims))
            else:
                self.backlog.extend(claims)
            self._dispatch()

    def withdraw(self, older_than: float) -> list[Claim]:
        """Takes back the claims that have waited this long for a thread."""
        with self._lock:
            cutoff, stale = time.monotonic() - older_than, []
            while self.backlog and self.backlog[0].received_at <= cutoff:
                stale.append(self.backlog.popleft())
            return stale

    def wait_warm(self, seat: Seat, run: str, release: Callable[[], None]) -> Claim | None:
        """Gives up the slot, and waits for the run's next claim. None if it is evicted first."""
        with self._lock:
            if run in self._warm or len(self._warm) >= MAX_WARM_RUNS:
                self._warm.pop(run if run in self._warm else next(iter(self._warm))).fill(None)
            self._warm[run] = seat
            self._free_slot(seat)
        release()  # only now, so that the next claim finds the seat
        return self._wait(seat, WARM_SECONDS, lambda: self._warm.get(run) is seat and self._warm.pop(run))

    def _dispatch(self) -> None:
        while self.backlog and self.active < self.size:
            claim = self.backlog.popleft()
            seat = self._warm.pop(claim.run, None) or (self._idle.pop() if self._idle else self._new_thread())
            self.active += 1
            seat.fill(claim)

    def _new_thread(self) -> Seat:
        seat = Seat()
        threading.Thread(target=self._serve, args=(seat,), name="durableflows-run", daemon=True).start()
        return seat

    def _serve(self, seat: Seat) -> None:
        while self._wait(seat, IDLE_SECONDS, lambda: seat in self._idle and not self._idle.remove(seat)):  # type: ignore[func-returns-value]
            self._advance(seat)
            with self._lock:
                if seat.claim is None:  # an evicted warm run's thread
                    return
                self._idle.append(seat)
                self._free_slot(seat)

    def _free_slot(self, seat: Seat) -> None:
        seat.claim = None
        self.active -= 1
        self.completed += 1
        self._dispatch()
        if self.runs_low:
            self._on_room()

    def _wait(self, seat: Seat, timeout: float, give_up: Callable[[], object]) -> Claim | None:
        while not seat.filled.acquire(timeout=timeout):
            with self._lock:
                if give_up():
                    return None
        return seat.claim
