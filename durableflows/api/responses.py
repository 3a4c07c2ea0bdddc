"""The shapes of the answers, for the OpenAPI schema. operations.showing makes the data."""

from typing import Any

from durableflows.operations.health import PROBLEM_CODES
from durableflows.statuses import EntryKind, EntryStatus, RunKind, RunStatus

Schema = dict[str, Any]


def _object(**properties: Schema) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _optional(schema: Schema) -> Schema:
    return schema | {"nullable": True}


def _one_of(words: Any) -> Schema:
    return {"type": "string", "enum": [str(word) for word in words]}


_TEXT, _INTEGER, _NUMBER, _FLAG = ({"type": kind} for kind in ("string", "integer", "number", "boolean"))
_ID, _TIME = _TEXT | {"format": "uuid"}, _TEXT | {"format": "date-time"}
_VALUE = {"nullable": True, "description": "Any JSON."}
_FAILURE = _optional(_object(type=_TEXT, message=_TEXT, traceback=_TEXT))
_COUNT = _object(
    value=_INTEGER, capped=_FLAG | {"description": "Counting stopped here, so there may be more."}
)

_SUMMARY = {
    "id": _ID,
    "key": _optional(_TEXT),
    "workflow": _TEXT,
    "kind": _one_of(RunKind),
    "status": _one_of(RunStatus),
    "reason": _TEXT | {"description": "What an open run is waiting for, or why it is blocked."},
    "queue": _TEXT,
    "priority": _INTEGER,
    "tags": {"type": "object", "additionalProperties": _TEXT},
    "parent": _optional(_ID),
    "created_at": _TIME,
    "ended_at": _optional(_TIME),
}
_ENTRY = _object(
    position=_INTEGER,
    kind=_one_of(EntryKind),
    name=_TEXT,
    status=_one_of(EntryStatus),
    arguments=_VALUE,
    result=_VALUE,
    error=_FAILURE,
    heartbeat=_VALUE,
    attempts=_INTEGER,
    failed_attempts=_array(_object(number=_INTEGER, error=_FAILURE, started_at=_TIME, ended_at=_TIME)),
    child=_optional(_ID),
    started_at=_TIME,
    wake_at=_optional(_TIME),
    ended_at=_optional(_TIME),
    seconds=_optional(_NUMBER),
)

ERROR = _object(code=_TEXT, detail=_TEXT, field=_optional(_TEXT))
RUNS = _object(results=_array(_object(**_SUMMARY)), next=_optional(_TEXT))
HISTORY = _object(results=_array(_ENTRY), next=_optional(_TEXT))
RUN = _object(
    **_SUMMARY,
    known=_FLAG | {"description": "Whether this server has the workflow's code."},
    concurrency_key=_optional(_TEXT),
    forked_from=_optional(_ID),
    history_start=_INTEGER,
    failed_position=_optional(_INTEGER),
    input=_VALUE,
    result=_VALUE,
    error=_FAILURE,
    signals=_array(
        _object(
            kind=_TEXT,
            name=_TEXT,
            payload=_VALUE,
            sent_at=_TIME,
            position=_optional(_INTEGER),
            error=_FAILURE,
        )
    ),
)
RESULT = _object(status=_one_of(RunStatus), result=_VALUE, error=_FAILURE)
DONE = _object(id=_ID, key=_optional(_TEXT), changed=_FLAG | {"description": "False for a repeated request."})
ANSWER = _object(answer=_VALUE)
NO_ANSWER_YET = _object(detail=_TEXT)
DOCUMENT = {"type": "object", "additionalProperties": True}
WORKFLOWS = _object(
    results=_array(_object(name=_TEXT, queue=_TEXT, parameters=_array(_object(name=_TEXT, required=_FLAG))))
)
HEALTH = _object(
    ok=_FLAG,
    problems=_array(
        _object(code=_one_of(PROBLEM_CODES), message=_TEXT, queue=_optional(_TEXT), workflow=_optional(_TEXT))
    ),
    blocked=_COUNT,
    queues=_array(
        _object(
            name=_TEXT,
            backlog=_COUNT,
            held=_COUNT,
            oldest_wait=_optional(_NUMBER),
            running=_INTEGER,
            paused=_FLAG,
            served=_FLAG,
        )
    ),
    workers=_array(
        _object(
            id=_ID,
            host=_TEXT,
            pid=_INTEGER,
            threads=_INTEGER,
            queues=_optional(_array(_TEXT)),
            version=_TEXT,
            stopping=_FLAG,
            started_at=_TIME,
        )
    ),
)
