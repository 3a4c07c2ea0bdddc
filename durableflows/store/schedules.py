"""Reading schedules with their times as epoch seconds, which no USE_TZ setting makes ambiguous."""

from typing import Any

from django.db.models import F, FloatField, Func, Value

from durableflows.models import Schedule
from durableflows.store.sessions import DjangoSession


def _epoch(field: str) -> Func:
    return Func(Value("epoch"), F(field), function="date_part", output_field=FloatField())


def rows(database: str) -> Any:
    """A queryset whose rows also have `next_tick`, `created` and `confirmed`."""
    return Schedule.objects.using(database).annotate(
        next_tick=_epoch("next_at"), created=_epoch("created_at"), confirmed=_epoch("confirmed_at")
    )


def clock(database: str) -> float:
    return float(DjangoSession(database).call("clock", {}))
