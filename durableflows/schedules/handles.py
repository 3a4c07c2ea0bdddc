"""Creating and steering schedules, in the caller's transaction."""

from datetime import datetime
from itertools import islice
from typing import Any, Unpack

from django.db import transaction
from django.db.models import F, Model

from durableflows.client.context import async_form, database_for, outside_workflows
from durableflows.client.handles import Handle
from durableflows.durations import Duration
from durableflows.engine import middleware
from durableflows.exceptions import DurableFlowsError, InvalidValue, KeyConflict, Refused
from durableflows.models import Schedule
from durableflows.options import timestamp
from durableflows.registry import Definition
from durableflows.schedules import plans
from durableflows.schedules.declaring import add_row, declarations
from durableflows.schedules.plans import ScheduleOptions
from durableflows.schedules.runs import MOST_TICKS, start_requests, timing_in
from durableflows.schedules.timing import next_tick, ticks_between
from durableflows.store import schedules, starts
from durableflows.store.sessions import DjangoSession
from durableflows.text import utc


class ScheduleNotFound(DurableFlowsError, LookupError):
    """No schedule has this name."""


class ScheduleHandle:
    def __init__(self, name: str, database: str, *, created: bool = False) -> None:
        self.name = name
        self.database = database
        self.created = created

    def __repr__(self) -> str:
        return f"<schedule {self.name}>"

    def describe(self) -> Schedule:
        """Its row as it is now: `paused`, `next_at`, `last_run_id`, `error` and the rest."""
        row: Schedule = self._row()
        return row

    def pause(self) -> None:
        outside_workflows("A schedule's pause()")
        if not self._update(paused=True, **plans.starting_at(None), revision=F("revision") + 1):
            raise self._not_found()

    def resume(self) -> None:
        """Goes on from the next tick. Those of the pause are not made up; backfill() does that."""
        with transaction.atomic(self.database):
            row = self._row(lock=True)
            if row.paused:
                tick = next_tick(timing_in(row), schedules.clock(self.database))
                self._update(paused=False, **plans.starting_at(tick), revision=row.revision + 1)

    def run_now(self) -> Handle[Any]:
        """Starts one more run, paused or not. Unless overlap is "allow", it waits for the open ones."""
        with transaction.atomic(self.database):
            (handle,) = self._start(self._row(lock=True), [schedules.clock(self.database)])
        return handle

    def backfill(self, start: datetime, end: datetime) -> list[Handle[Any]]:
        """A run for each past tick from `start` to `end`, both included. A tick that has one keeps it."""
        if not isinstance(start, datetime) or not isinstance(end, datetime):
            raise InvalidValue(f"backfill() takes two datetimes; got {start!r} and {end!r}.", "start")
        if not 1970 <= start.year <= end.year + 1 < 9000 or timestamp(start) > timestamp(end):
            raise InvalidValue(f"backfill() needs 1970 <= start <= end; got {start} and {end}.", "start")
        with transaction.atomic(self.database):
            row = self._row(lock=True)
            until = min(timestamp(end), schedules.clock(self.database))
            found = ticks_between(timing_in(row), timestamp(start) - 1e-6, until)
            ticks = list(islice(found, MOST_TICKS + 1))
            if len(ticks) > MOST_TICKS:
                raise InvalidValue(
                    f"That range has over {MOST_TICKS} ticks of {self.name}. Backfill it in parts.", "end"
                )
            return self._start(row, ticks)

    def delete(self) -> None:
        """Its runs are left as they are."""
        outside_workflows("A schedule's delete()")
        if self.name in declarations:
            raise Refused(f"Schedule {self.name} is declared in code. Pause it, or take out its @schedule.")
        Schedule.objects.using(self.database).filter(name=self.name).delete()

    adescribe = async_form(describe)
    apause = async_form(pause)
    aresume = async_form(resume)
    arun_now = async_form(run_now)
    abackfill = async_form(backfill)
    adelete = async_form(delete)

    def _row(self, *, lock: bool = False) -> Any:
        outside_workflows("A schedule's handle")
        rows = schedules.rows(self.database).filter(name=self.name)
        for row in rows.select_for_update() if lock else rows:
            return row
        raise self._not_found()

    def _not_found(self) -> ScheduleNotFound:
        return ScheduleNotFound(f"No schedule is named {self.name!r} in database {self.database!r}.")

    def _update(self, **columns: Any) -> int:
        return Schedule.objects.using(self.database).filter(name=self.name).update(**columns)

    def _start(self, row: Any, ticks: list[float]) -> list[Handle[Any]]:
        now = schedules.clock(self.database)
        requests = start_requests(row, ticks, now)
        answers = DjangoSession(self.database).call("start_each", {"starts": requests})
        handles: list[Handle[Any]] = []
        for request, answer in zip(requests, answers, strict=True):
            if "conflict" in answer:
                raise KeyConflict(answer["conflict"])
            handles.append(Handle(answer["ids"][0], self.database, request["key"], created=answer["created"]))
        if new := [handle for handle in handles if handle.created]:
            self._update(last_run=new[-1].id, last_at=utc(now))
        return handles


def get_schedule(name: str, database: str | None = None) -> ScheduleHandle:
    handle = ScheduleHandle(plans.checked_schedule_name(name), database_for(database))
    try:
        handle.describe()
    except ScheduleNotFound:
        if name not in declarations:
            raise
        add_row(handle.database, name, declarations[name].plan, schedules.clock(handle.database))
    return handle


def create_schedule(
    name: str,
    workflow: Definition,
    cron: str | Duration | None = None,
    *,
    database: str | None = None,
    **options: Unpack[ScheduleOptions],
) -> ScheduleHandle:
    """Creates the schedule, or brings the one of this name up to date. A pause stays."""
    outside_workflows("create_schedule()")
    if not isinstance(workflow, Definition):
        raise InvalidValue(f"workflow must be a @workflow or a step; got {workflow!r}.", "workflow")
    name = plans.checked_schedule_name(name)
    if name in declarations:
        raise Refused(f"Schedule {name} is declared in code. Change it there, or use another name.")
    instances: list[Model] = []
    plan = plans.make_plan(workflow, cron, options, instances)
    alias = database_for(database or workflow.options.database, instances[0] if instances else None)
    starts.require_rows_in(alias, instances)

    with transaction.atomic(alias):
        now, context = schedules.clock(alias), middleware.capture()
        defaults = plans.new_row(name, plan, now) | {"context": context}
        row, created = schedules.rows(alias).select_for_update().get_or_create(name=name, defaults=defaults)
        if row.workflow != workflow.name:
            raise KeyConflict(f"Schedule {name} starts {row.workflow}. Delete it first, or use another name.")
        if row.declared or plans.plan_in(row, plan) != plan:
            changes = plans.changed_row(row, plan, now)
            Schedule.objects.using(alias).filter(pk=row.pk).update(
                **changes, context=context, declared=False, superseded=None
            )
    return ScheduleHandle(name, alias, created=created)


aget_schedule = async_form(get_schedule)
acreate_schedule = async_form(create_schedule)
