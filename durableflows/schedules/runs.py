"""The runs that a schedule's ticks become."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from durableflows import codec, registry
from durableflows.schedules.plans import TICK_PARAMETER, takes_tick
from durableflows.schedules.timing import Timing, timing_of
from durableflows.store import starts
from durableflows.store.records import Json
from durableflows.text import utc

MOST_TICKS = 1000  # that one catch-up or backfill starts


def timing_in(row: Any) -> Timing:
    return timing_of(row.cron, row.every, row.timezone, row.created)


def start_requests(row: Any, ticks: Sequence[float], now: float) -> list[Json]:
    """A tick's run has a key, so that no tick starts twice however it is asked for."""
    definition = registry.lookup(row.workflow)
    if row.options:
        definition = definition.with_options(definition.declared.with_attempt_overrides(row.options))
    args, kwargs = codec.decode_call(row.input, codec.ModelReference)
    subjects = starts.subjects_in(row.input)
    shared: Json = starts.start_request(definition, [], row.context) | {"if_exists": "reuse"}
    shared["tags"] = {**shared.get("tags", {}), "schedule": row.name}
    takes_turns = row.overlap != "allow" and "concurrency_key" not in shared

    requests = []
    for number, tick in enumerate(ticks):
        text = row.input
        if takes_tick(definition):
            scheduled_at = datetime.fromtimestamp(tick, ZoneInfo(row.timezone))
            text = codec.encode_call(args, {**kwargs, TICK_PARAMETER: scheduled_at})
        key = f"{row.name}@{utc(tick).isoformat().removesuffix('+00:00')}Z"
        request = shared | {"key": key, "inputs": [[text, subjects] if subjects else [text]]}
        if takes_turns:
            request |= {"concurrency_key": f"schedule:{row.name}", "turn": round(now * 1e6) + number}
        requests.append(request)
    return requests
