"""What a schedule is asked to do: checked, and in the form of its row."""

from collections.abc import Mapping, Sequence
from datetime import timedelta, tzinfo
from typing import Any, Literal, TypedDict

from django.conf import settings
from django.db.models import Model

from durableflows import codec
from durableflows.durations import Duration, seconds
from durableflows.exceptions import InvalidValue
from durableflows.options import MAX_TAGS
from durableflows.registry import Definition
from durableflows.schedules.timing import checked_cron, checked_zone, next_tick, timing_of
from durableflows.store import starts
from durableflows.text import checked_name, suggestion, utc

SHORTEST_INTERVAL = 0.1
TICK_PARAMETER = "scheduled_at"
CHOICES = {"missed": ("latest", "skip", "all"), "overlap": ("skip", "allow", "queue", "cancel")}
CARRIED_OPTIONS = ("queue", "priority", "tags", "concurrency_key", "queue_timeout", "timeout")
Plan = dict[str, Any]  # columns of a Schedule


class ScheduleOptions(TypedDict, total=False):
    every: Duration | None
    timezone: str | tzinfo | None
    missed: Literal["latest", "skip", "all"]
    overlap: Literal["skip", "allow", "queue", "cancel"]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


def checked_schedule_name(name: object) -> str:
    return checked_name(name, "name", 200)  # leaves room for the tick in a run's key


def takes_tick(definition: Definition) -> bool:
    return TICK_PARAMETER in definition.signature.parameters


def make_plan(
    definition: Definition, when: object, options: Mapping[str, Any], rows: list[Model] | None = None
) -> Plan:
    """Adds the model instances among the arguments to `rows`."""
    for option in options.keys() - ScheduleOptions.__optional_keys__:
        known = suggestion(option, ScheduleOptions.__optional_keys__)
        raise InvalidValue(f"A schedule has no option {option!r}. {known}", option)
    policies = {option: _policy(option, options.get(option)) for option in CHOICES}
    if policies["overlap"] == "queue" and definition.options.concurrency_key:
        raise InvalidValue(
            "overlap='queue' gives the runs a concurrency key of its own. Leave out concurrency_key.",
            "overlap",
        )
    return {
        "workflow": definition.name,
        **_timing(when, options.get("every")),
        "timezone": checked_zone(options.get("timezone") or settings.TIME_ZONE),
        **policies,
        "input": _input(definition, options.get("args", ()), options.get("kwargs", {}), rows),
        "options": _options(definition),
    }


def _policy(option: str, given: object) -> str:
    choices = CHOICES[option]
    policy = choices[0] if given is None else str(given).strip().lower()
    if policy not in choices:
        raise InvalidValue(f"{option} must be {' or '.join(map(repr, choices))}; got {given!r}.", option)
    return policy


def _timing(when: object, every: object) -> Plan:
    if (when is None) == (every is None):
        raise InvalidValue("Give either a cron expression, such as '0 3 * * *', or every=...", "cron")
    if every is None and not isinstance(when, timedelta | int | float):
        return {"cron": checked_cron(when), "every": None}
    length = seconds(when if every is None else every, "every")
    if length < SHORTEST_INTERVAL:
        raise InvalidValue(f"every must be at least {SHORTEST_INTERVAL} seconds; got {length:g}.", "every")
    return {"cron": "", "every": length}


def _input(definition: Definition, args: object, kwargs: object, rows: list[Model] | None) -> str:
    if not isinstance(args, tuple | list) or not isinstance(kwargs, Mapping):
        raise InvalidValue("args must be a tuple, such as (customer,), and kwargs must be a dict.", "args")
    if TICK_PARAMETER in kwargs:
        raise InvalidValue(f"The schedule passes {TICK_PARAMETER} itself. Take it out of kwargs.", "kwargs")
    starts.bind(definition, args, {**kwargs, TICK_PARAMETER: None} if takes_tick(definition) else kwargs)
    return codec.encode_call(args, kwargs, rows)


def _options(definition: Definition) -> dict[str, Any] | None:
    """Only what using() changed is kept, so that the rest follows the code as it is deployed."""
    options, declared = definition.options, definition.declared
    for option in ("key", "run_after", "debounce", "if_exists"):
        if getattr(options, option) is not None:
            raise InvalidValue(f"A schedule names and times its runs. Take {option} out of using().", option)
    if len(options.tags or ()) >= MAX_TAGS:
        raise InvalidValue(f"A schedule adds a tag of its own, so give at most {MAX_TAGS - 1}.", "tags")
    changed = {
        option: value
        for option in CARRIED_OPTIONS
        if (value := getattr(options, option)) != getattr(declared, option)
    }
    return changed | options.attempt_overrides(declared) or None


def plan_in(row: Any, like: Plan) -> Plan:
    return {column: getattr(row, column) for column in like}


def starting_at(tick: float | None) -> Plan:
    moment = None if tick is None else utc(tick)
    return {"next_at": moment, "due_at": moment}


def first_tick(plan: Plan, created: float, now: float) -> float:
    return next_tick(timing_of(plan["cron"], plan["every"], plan["timezone"], created), now)


def new_row(name: str, plan: Plan, now: float) -> Plan:
    return {"name": name, **plan, "created_at": utc(now), **starting_at(first_tick(plan, now, now))}


def changed_row(row: Any, plan: Plan, now: float) -> Plan:
    """The columns to write for a new plan. A pause stays, and so does a tick that is already due."""
    is_settled = row.paused or (row.next_tick is not None and row.next_tick <= now)
    tick = row.next_tick if is_settled else first_tick(plan, row.created, now)
    return {**plan, **starting_at(tick), "error": "", "revision": row.revision + 1}
