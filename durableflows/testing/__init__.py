"""The real engine, on the test database and in the test's own thread."""

import contextvars
from functools import partial
from typing import Any, Self

from django.db import connections

from durableflows import signals
from durableflows.client import polling
from durableflows.client.context import database_for
from durableflows.durations import Duration, seconds
from durableflows.engine import announcements, executor
from durableflows.engine.host import Host
from durableflows.store import dispatch
from durableflows.store.sessions import DjangoSession


class Flows:
    def __init__(self, database: str | None = None) -> None:
        self.database = database_for(database)
        self._session = DjangoSession(self.database)
        self._offset = 0.0

    def __enter__(self) -> Self:
        self._entered = polling.DRAIN.set(self.drain)
        return self

    def __exit__(self, *_: object) -> None:
        polling.DRAIN.reset(self._entered)
        if self._offset and not connections[self.database].needs_rollback:
            self._move_clock(-self._offset)

    def drain(self) -> None:
        ended = partial(announcements.send, signals.run_ended, self.database)
        while True:
            seen = dispatch.survey(self._session)
            if dispatch.make_due(self._session, seen, ended):
                continue
            lanes = {
                lane: 0.0 + due - 1 for lane, due in seen.lanes.items() if dispatch.is_served(lane, None)
            }
            for group in dispatch.claim_groups(lanes):
                if claims := dispatch.claim(self._session, None, {lane: lanes[lane] for lane in group}, 1):
                    contextvars.Context().run(executor.advance, Host(self.database), claims[0])
                    break
            else:
                return

    def advance(self, duration: Duration) -> None:
        until = self._session.call("clock", {}) + seconds(duration, "duration")
        while True:
            self.drain()
            seen = dispatch.survey(self._session)
            if seen.next_due_at is None or seen.next_due_at > max(until, seen.now):
                break
            self._move_clock(max(seen.next_due_at - seen.now, 0))
        self._move_clock(max(until - seen.now, 0))
        self.drain()

    def run(self, workflow: Any, *args: Any, **kwargs: Any) -> Any:
        handle = workflow.start(*args, **kwargs)
        self.drain()
        while not handle.status().ended and (seen := dispatch.survey(self._session)).next_due_at:
            self.advance(max(seen.next_due_at - seen.now, 0))
        return handle.result()

    def _move_clock(self, by: float) -> None:
        self._offset += by
        with connections[self.database].cursor() as cursor:
            cursor.execute("SELECT set_config('durableflows.clock_offset', %s, false)", [str(self._offset)])
