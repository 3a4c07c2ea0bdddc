"""@schedule, and how code's declarations become rows while several versions of it are running."""

import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, Unpack

from django.core.exceptions import ImproperlyConfigured

from durableflows import codec
from durableflows.durations import Duration
from durableflows.exceptions import InvalidValue
from durableflows.models import Schedule
from durableflows.registry import Definition, definitions
from durableflows.schedules import plans
from durableflows.schedules.plans import Plan, ScheduleOptions
from durableflows.store import schedules
from durableflows.store.chores import brief_transaction
from durableflows.text import utc

CONFIRM_EVERY = 20.0
# Unconfirmed for this long, a declaration is no longer in any running worker's code.
LAPSES_AFTER = 3 * CONFIRM_EVERY
FORGOTTEN_AFTER = 86400.0

D = TypeVar("D", bound=Definition)
log = logging.getLogger("durableflows")


@dataclass
class Declaration:
    definition: Definition
    when: object
    options: Mapping[str, Any]

    @cached_property
    def plan(self) -> Plan:
        """Raises InvalidValue. It is not made on import, so that `manage.py check` can list every fault."""
        return plans.make_plan(self.definition, self.when, self.options)


declarations: dict[str, Declaration] = {}


def schedule(
    cron: str | Duration | None = None, *, name: str | None = None, **options: Unpack[ScheduleOptions]
) -> Callable[[D], D]:
    """Starts the workflow or step below it at each tick of a cron expression, or `every` so often."""
    if callable(cron):
        raise ImproperlyConfigured("@schedule needs a time, as in @schedule('0 3 * * *').")

    def declare(definition: D) -> D:
        if not isinstance(definition, Definition):
            raise ImproperlyConfigured(f"Put @schedule above @workflow or @step; got {definition!r}.")
        for known, earlier in list(declarations.items()):
            is_reloaded = earlier.definition.function is not definition.function
            if is_reloaded and earlier.definition.name == definition.name:
                del declarations[known]
        chosen = plans.checked_schedule_name(_default_name(definition) if name is None else name)
        if chosen in declarations:
            raise ImproperlyConfigured(f"Two schedules are named {chosen!r}. Give one of them another name.")
        declarations[chosen] = Declaration(definition, cron, options)
        return definition

    return declare


def _default_name(definition: Definition) -> str:
    name, number = definition.name, 1
    while name in declarations:
        number += 1
        name = f"{definition.name}:{number}"
    return name


def in_force() -> dict[str, Declaration]:
    """The declarations whose workflow is still registered."""
    known = definitions()
    return {name: each for name, each in declarations.items() if each.definition.name in known}


def sync_declared(database: str) -> None:
    """Brings the rows of declared schedules up to date. Workers call it every CONFIRM_EVERY seconds."""
    rows = {row.name: row for row in schedules.rows(database).filter(declared=True)}
    if not rows and not declarations:
        return
    now = schedules.clock(database)
    for name, declaration in in_force().items():
        if declaration.definition.options.database not in (None, database):
            continue
        try:
            plan = declaration.plan
        except InvalidValue as error:
            log.error("Schedule %s is not valid: %s", name, error)
            continue
        if name not in rows:
            add_row(database, name, plan, now)
        if name not in rows or _changes(rows[name], plan, now):
            with brief_transaction(database):
                for row in schedules.rows(database).select_for_update(skip_locked=True).filter(name=name):
                    Schedule.objects.using(database).filter(pk=row.pk).update(**_changes(row, plan, now))

    # Only code that has the workflow can tell that its schedule was taken out.
    for row in rows.values():
        is_dropped = row.name not in declarations and row.workflow in definitions()
        if is_dropped and not row.paused and now - row.confirmed > FORGOTTEN_AFTER:
            with brief_transaction(database):
                Schedule.objects.using(database).filter(pk=row.pk, revision=row.revision).delete()


def add_row(database: str, name: str, plan: Plan, now: float) -> None:
    row = Schedule(**plans.new_row(name, plan, now), declared=True, confirmed_at=utc(now))
    with brief_transaction(database):
        Schedule.objects.using(database).bulk_create([row], ignore_conflicts=True)


def _changes(row: Any, plan: Plan, now: float) -> Plan:
    """A new declaration wins at once. One that was replaced, only once its successor has lapsed."""
    confirmed = {"declared": True, "confirmed_at": utc(now)}
    stored = plans.plan_in(row, plan)
    if row.declared and stored == plan:
        return confirmed if now - row.confirmed >= CONFIRM_EVERY / 2 else {}
    superseded = row.superseded or []
    if _digest(plan) in superseded and now - row.confirmed < LAPSES_AFTER:
        return {}
    return plans.changed_row(row, plan, now) | confirmed | {"superseded": [*superseded[-9:], _digest(stored)]}


def _digest(plan: Plan) -> str:
    return codec.digest(codec.encode(json.dumps(plan, sort_keys=True), "schedule"))
