"""The query parameters and bodies that the endpoints take."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field, extend_schema_serializer
from rest_framework import ISO_8601, serializers

from durableflows.operations.actions import json_text
from durableflows.statuses import RunStatus
from durableflows.text import suggestion

LONGEST_WAIT = 60  # seconds; a waiting request holds a thread of the web server


@extend_schema_field(OpenApiTypes.ANY)
class JsonText(serializers.Field):
    """Any JSON, passed on as text."""

    def to_internal_value(self, data: Any) -> str:
        return json_text(data)


@extend_schema_field({"oneOf": [{"type": "integer", "minimum": 0}, {"type": "string", "minLength": 1}]})
class PositionOrName(serializers.CharField):
    pass


class Seconds(serializers.FloatField):
    def to_internal_value(self, data: Any) -> float:
        value = super().to_internal_value(data)
        if value != value:  # NaN passes every comparison with a limit
            self.fail("invalid")
        return value


class Time(serializers.DateTimeField):
    def enforce_timezone(self, value: datetime) -> datetime:
        """Without USE_TZ, DRF would turn it into naive UTC, which the engine reads as local time."""
        return value


class Word(serializers.ChoiceField):
    def to_internal_value(self, data: Any) -> Any:
        return super().to_internal_value(str(data).strip().lower())


def _name(about: str, *, required: bool = False, longest: int = 255) -> serializers.CharField:
    return serializers.CharField(
        help_text=about, required=required, allow_null=not required, max_length=longest
    )


def _time(about: str) -> Time:
    return Time(help_text=about, required=False, allow_null=True, input_formats=[ISO_8601])


def _json(about: str) -> JsonText:
    return JsonText(help_text=about, required=False, allow_null=True)


class Strict(serializers.Serializer):
    """A misspelt field is refused: ignoring it would do something other than what was asked."""

    def to_internal_value(self, data: Any) -> Any:
        for name in data if isinstance(data, Mapping) else ():
            if name not in self.fields:
                raise serializers.ValidationError({name: f"No such field. {suggestion(name, self.fields)}"})
        return super().to_internal_value(data)


class InDatabase(Strict):
    database = serializers.CharField(required=False, help_text="The alias of a shard.")


class RunFilter(InDatabase):
    search = serializers.CharField(
        required=False, help_text="An id, a key or its ending, a tag's value, or name=value, in any case."
    )
    status = serializers.ListField(child=Word(RunStatus.values), required=False)
    workflow = serializers.CharField(required=False)
    queue = serializers.CharField(required=False)
    tag = serializers.ListField(child=serializers.CharField(), required=False, help_text="name=value")
    parent = serializers.UUIDField(required=False)  # type: ignore[assignment]
    since = _time("Created at or after this time.")
    until = _time("Created before this time.")
    cursor = serializers.UUIDField(required=False, help_text="Follow `next` instead of setting this.")
    limit = serializers.IntegerField(default=50, min_value=1, max_value=200)


class HistoryFilter(InDatabase):
    cursor = serializers.IntegerField(
        required=False, min_value=0, max_value=2**31 - 1, help_text="The position to start at."
    )
    limit = serializers.IntegerField(
        default=100, min_value=1, max_value=200, help_text="Values over 50 kB are only given when this is 1."
    )


class ResultFilter(InDatabase):
    wait = Seconds(
        default=0, min_value=0, max_value=LONGEST_WAIT, help_text="Seconds to wait for the ending."
    )
    exact = serializers.BooleanField(default=False, help_text="Hide no secrets. Needs the export permission.")


@extend_schema_serializer(component_name="WorkflowStart")
class Start(Strict):
    workflow = _name("The workflow's name.", required=True)
    arguments = _json("An object of keyword arguments, or an array of positional ones.")
    key = _name("Names the run. A repeated start returns the same run.")
    if_exists = Word(["reuse", "reuse_open"], required=False)
    queue = _name("By default, the workflow's own.", longest=100)
    priority = serializers.IntegerField(required=False, allow_null=True, min_value=-100, max_value=100)
    run_after = _time("Not before this time.")
    timeout = Seconds(
        required=False, allow_null=True, min_value=0, help_text="Seconds until it is cancelled."
    )
    tags = serializers.DictField(child=serializers.CharField(max_length=255), required=False, allow_null=True)
    concurrency_key = _name("For the queue's concurrency_per_key.")


@extend_schema_serializer(component_name="WorkflowSignal")
class Signal(Strict):
    name = _name("The signal's name.", required=True)
    payload = _json("Converted to the type that the workflow declares.")
    dedupe = _name("The run takes only one signal with this value.")


@extend_schema_serializer(component_name="WorkflowQuery")
class Query(Strict):
    name = _name("The name given to on_query().", required=True)
    arguments = _json("An array.")


@extend_schema_serializer(component_name="WorkflowAsk")
class Ask(Strict):
    name = _name("The name given to on_ask().", required=True)
    payload = _json("Converted by the handler's annotation.")
    timeout = Seconds(default=10, min_value=0, max_value=LONGEST_WAIT, help_text="Seconds to wait.")


@extend_schema_serializer(component_name="WorkflowStop")
class Stop(Strict):
    reason = serializers.CharField(required=False, allow_null=True, allow_blank=True, max_length=2000)


@extend_schema_serializer(component_name="WorkflowFork")
class Fork(Strict):
    from_step = PositionOrName(max_length=255, help_text="The first step to run again: a position or a name.")
    key = _name("Names the new run.")


# The body of each action on a run.
BODIES: dict[str, type[Strict]] = {
    "signal": Signal,
    "query": Query,
    "ask": Ask,
    "cancel": Stop,
    "terminate": Stop,
    "pause": Stop,
    "resume": Strict,
    "retry": Strict,
    "fork": Fork,
}
