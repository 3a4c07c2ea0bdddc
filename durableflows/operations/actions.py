"""Everything that a person can do to a run from outside, with its permission."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from django.db import Error as DatabaseError
from django.db import transaction

from durableflows import codec
from durableflows.client import polling, sending
from durableflows.client.context import database_for
from durableflows.client.handles import Handle
from durableflows.client.starting import start_plain
from durableflows.codec.parsing import Number
from durableflows.exceptions import DurableFlowsError, InvalidValue, RunEnded, RunNotFound, UnknownWorkflow
from durableflows.models import WorkflowRun
from durableflows.operations.audit import record
from durableflows.registry import Definition, definitions
from durableflows.statuses import ENDED_STATUSES, OPEN_STATUSES, RunKind, RunStatus
from durableflows.text import checked_name, suggestion

JsonText = str | bytes | None  # blank counts as null
VIEW_PERMISSION = "durableflows.view_workflowrun"
EXPORT_PERMISSION = "durableflows.export_workflowrun"


class HandlerFailed(DurableFlowsError):
    """The workflow's own validator or handler raised an error, which is the `__cause__`."""


@dataclass(frozen=True)
class Outcome:
    handle: Handle[Any]  # after a start or a fork, the new run's
    changed: bool = True  # False for a repeated start or signal
    answer: str | None = None  # of a query or an ask, as the codec's text
    detail: str = ""  # for the audit entry


@dataclass(frozen=True)
class Action:
    name: str
    permission: str
    statuses: tuple[RunStatus, ...]  # of the runs that it is worth offering for
    function: Callable[..., Outcome]

    @property
    def summary(self) -> str:
        return _SUMMARIES[self.name]


def perform(action: str, handle: Handle[Any] | None, *, who: object, via: str, **parameters: Any) -> Outcome:
    """Acts and writes the audit entry, in one transaction. The caller has checked the permission.

    `handle` is None for a start. The parameters are those of the action's function below. A refusal
    is a DurableFlowsError with a message for the person, and changes nothing.
    """
    function = ACTIONS[action].function
    if handle is None:
        database = parameters["database"] = database_for(parameters.get("database"))
        with transaction.atomic(database):
            outcome = function(**parameters)
            if outcome.changed:
                record(database, action, who=who, via=via, run=outcome.handle.id, target=outcome.detail)
        return outcome

    found = (
        WorkflowRun.objects.using(handle.database).filter(pk=handle.id).values_list("workflow", "ended_at")
    )
    if not found:
        raise RunNotFound(f"Run {handle.id} has been deleted.")
    workflow, ended_at = found[0]

    def note(detail: str) -> None:
        record(handle.database, action, who=who, via=via, run=handle.id, target=workflow, detail=detail)

    is_ask = function is _ask
    if is_ask:  # a worker must see an ask while we wait, so its entry commits just before it
        if ended_at:
            raise RunEnded(f"Run {handle.id} has ended, so it takes no ask.")
        parameters["before_sending"] = note
    with nullcontext() if is_ask else transaction.atomic(handle.database):
        outcome = function(handle, **parameters)
        if outcome.changed and not is_ask:
            note(outcome.detail)
    return outcome


def startable() -> dict[str, Definition]:
    """Workflows only: a step started alone would skip whatever its workflow checks first."""
    return {name: each for name, each in sorted(definitions().items()) if each.kind == RunKind.WORKFLOW}


def json_text(plain: Any) -> str:
    """The reverse of parse_plain(), with every number's digits as they came."""
    if isinstance(plain, dict):
        return "{" + ",".join(f"{json_text(key)}:{json_text(item)}" for key, item in plain.items()) + "}"
    if isinstance(plain, list):
        return "[" + ",".join(map(json_text, plain)) + "]"
    if isinstance(plain, Number):
        return plain.digits
    return json.dumps(plain, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _parsed(text: JsonText, field: str) -> Any:
    try:
        return codec.parse_plain(text) if text and text.strip() else None
    except InvalidValue as error:
        raise type(error)(str(error), field) from None


def _payload(text: JsonText) -> sending.PlainJson:
    return sending.PlainJson(json_text(_parsed(text, "payload")))


@contextmanager
def _calling_handler() -> Iterator[None]:
    try:
        yield
    except (DurableFlowsError, DatabaseError):
        raise
    except Exception as error:
        described = codec.describe_error(codec.encode_error(error))
        raise HandlerFailed(f"{described.type}: {described.message}") from error


def _start(*, workflow: str, arguments: JsonText = None, **options: Any) -> Outcome:
    """`options` are those of using()."""
    known = startable()
    definition = known.get(workflow.strip())
    if definition is None:
        raise UnknownWorkflow(f"No workflow is named {workflow[:255]!r}. {suggestion(workflow, known)}")
    given = {option: value for option, value in options.items() if value is not None}
    definition = definition.with_options(definition.options.updated(given))
    handle = start_plain(definition, _parsed(arguments, "arguments"))
    return Outcome(handle, handle.created, detail=definition.name)


def _signal(
    handle: Handle[Any], *, name: str, payload: JsonText = None, dedupe: str | None = None
) -> Outcome:
    return Outcome(handle, handle.signal(name, _payload(payload), dedupe), detail=name)


def _query(handle: Handle[Any], *, name: str, arguments: JsonText = None) -> Outcome:
    plain = _parsed(arguments, "arguments")
    if plain is not None and not isinstance(plain, list):
        raise InvalidValue("The arguments of a query must be a JSON array.", "arguments")

    def converted(handler: Callable[..., Any]) -> list[Any]:
        args = codec.convert_call(handler, plain)[0]
        return codec.decode_call(codec.encode_call(args, {}))[0]

    with _calling_handler():
        return Outcome(
            handle, answer=handle.query_encoded(checked_name(name, "name"), converted), detail=name
        )


def _ask(
    handle: Handle[Any],
    *,
    name: str,
    payload: JsonText = None,
    timeout: float = 30,
    before_sending: Callable[[str], None],
) -> Outcome:
    checked = _payload(payload)
    before_sending(checked_name(name, "name"))
    with _calling_handler():
        answer = polling.finish(sending.ask(handle.database, handle.id, name, checked, timeout))
    return Outcome(handle, answer=answer)


def _stop(method: Callable[..., bool | None]) -> Callable[..., Outcome]:
    def stop(handle: Handle[Any], *, reason: str | None = None) -> Outcome:
        if (method(handle, reason) if reason else method(handle)) is False:
            raise RunEnded(f"Run {handle.id} has ended already.")
        return Outcome(handle, detail=reason or "")

    return stop


def _simply(method: Callable[[Handle[Any]], None]) -> Callable[..., Outcome]:
    def act(handle: Handle[Any]) -> Outcome:
        method(handle)
        return Outcome(handle)

    return act


def _fork(handle: Handle[Any], *, from_step: int | str, key: str | None = None) -> Outcome:
    """`from_step` is a position, also as text, or a step's name."""
    if isinstance(from_step, str):
        from_step = from_step.strip()
        if from_step.isdecimal() and len(from_step) < 10:
            from_step = int(from_step)
    fork = handle.fork(from_step, key=key or None)
    return Outcome(fork, detail=f"from {from_step} as {fork.id}")


_SUMMARIES = {
    "start": "Start a run.",
    "signal": "Send a signal to a run.",
    "query": "Call a run's on_query() handler. Needs no worker.",
    "ask": "Send a signal that the run validates and answers.",
    "cancel": "Raise Cancelled in a run, so that it cleans up and ends.",
    "terminate": "End a run with no clean-up.",
    "pause": "Hold a run after its current step.",
    "resume": "Let a paused run go on, or try a blocked one again.",
    "retry": "Continue a failed run at what failed, or try a blocked one again.",
    "fork": "Start a new run on a copy of the history before a step.",
    "delete": "Erase an ended run, with its history and children.",
}
_ALL = tuple(RunStatus)
_MOVING = (RunStatus.QUEUED, RunStatus.RUNNING, RunStatus.WAITING)

ACTIONS = {
    name: Action(name, f"durableflows.{permission}_workflowrun", statuses, function)
    for name, permission, statuses, function in (
        ("start", "start", (), _start),
        ("signal", "signal", OPEN_STATUSES, _signal),
        ("query", "query", _ALL, _query),
        ("ask", "signal", OPEN_STATUSES, _ask),
        ("cancel", "cancel", OPEN_STATUSES, _stop(Handle.cancel)),
        ("terminate", "terminate", OPEN_STATUSES, _stop(Handle.terminate)),
        ("pause", "pause", _MOVING, _stop(Handle.pause)),
        ("resume", "resume", (RunStatus.PAUSED, RunStatus.BLOCKED), _simply(Handle.resume)),
        ("retry", "retry", (RunStatus.FAILED, RunStatus.BLOCKED), _simply(Handle.retry)),
        ("fork", "fork", _ALL, _fork),
        ("delete", "delete", ENDED_STATUSES, _simply(Handle.delete)),
    )
}
