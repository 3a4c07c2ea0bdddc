"""Signals, asks and steering: each is one inbox row in the caller's transaction."""

import time
from functools import partial
from typing import Any
from uuid import UUID

from django.db import connections, transaction
from django.db.models import Model

from durableflows import codec, signals
from durableflows.client import polling
from durableflows.client.context import async_form, database_for, recorded
from durableflows.durations import Duration, seconds
from durableflows.engine import announcements, guard
from durableflows.engine.mail import WorkflowSignal, as_signal
from durableflows.exceptions import RunEnded, RunNotFound, UsageError, WaitTimeout
from durableflows.models import InboxItem, Work
from durableflows.options import checked_key
from durableflows.statuses import InboxKind
from durableflows.store import starts
from durableflows.store.records import Json
from durableflows.store.sessions import DirectSession, DjangoSession
from durableflows.text import storable


class PlainJson(str):
    """A payload as JSON text from outside Python, which the workflow's annotations are to convert."""

    __slots__ = ()


def _letter(database: str, kind: InboxKind, name: str | WorkflowSignal[Any], payload: Any) -> Json:
    signal = as_signal(name)
    if isinstance(payload, PlainJson):
        return {"kind": kind.value, "name": signal.name, "payload": str.__str__(payload), "plain": True}
    rows: list[Model] = []
    text = codec.encode(signal.accept(payload), "payload", rows)
    starts.require_rows_in(database, rows)
    return {"kind": kind.value, "name": signal.name, "payload": text}


def _send(database: str, request: Json) -> Json:
    guard.require_own_database(database)
    answer: Json = DirectSession(database).call("send", request)
    if answer["outcome"] == "missing":
        advice = " To keep a signal until its run starts, use send_signal(..., hold=...)."
        raise RunNotFound(
            f"No run has the key or id {request['to']!r}.{advice if request['kind'] == 'signal' else ''}"
        )
    return answer


def _send_to_open(database: str, request: Json) -> Json:
    answer = _send(database, request)
    if answer["outcome"] == "ended":
        raise RunEnded(f"Run {answer['run']} has ended, so it takes no {request['kind']}.")
    return answer


def send_signal(
    key: str | int | UUID,
    name: str | WorkflowSignal[Any],
    payload: Any = None,
    *,
    dedupe: str | int | UUID | None = None,
    hold: Duration | None = None,
    database: str | None = None,
) -> bool:
    """Signals the run of this key or id. `hold` keeps the signal for a run that has not started yet.

    False if the run has had a signal with this `dedupe` before.
    """
    alias = database_for(database)
    request = _letter(alias, InboxKind.SIGNAL, name, payload) | {"to": checked_key(key)}
    if dedupe is not None:
        request["dedupe"] = checked_key(dedupe, "dedupe")
    if hold is not None:
        request["hold"] = seconds(hold, "hold", positive=True)
    # The payload is left out of the recorded call, where its text would show hidden values.
    return recorded(
        "send signal",
        lambda to, name, digest: bool(_send_to_open(alias, request)["outcome"] != "duplicate"),
        request["to"],
        request["name"],
        codec.digest(request["payload"]) if "plain" not in request else "",
    )


asend_signal = async_form(send_signal)


def ask(
    database: str, run: UUID, name: str | WorkflowSignal[Any], payload: Any, timeout: Duration | None
) -> polling.Poll[str]:
    """Gives the encoded answer."""
    drain = polling.DRAIN.get()
    if connections[database].in_atomic_block and drain is None:
        raise UsageError(
            "ask() waits for a worker, which cannot see the ask until this transaction commits. "
            "Call it outside transaction.atomic(); with ATOMIC_REQUESTS, use @transaction.non_atomic_requests."
        )
    request = _letter(database, InboxKind.ASK, name, payload) | {"to": str(run)}
    pauses = polling.pauses(timeout)
    item = InboxItem.objects.using(database).filter(pk=_send_to_open(database, request)["item"])
    if drain is not None:
        drain()
    while True:
        # First, since an answer precedes the ending.
        is_open = Work.objects.using(database).filter(run=run).exists()
        answer, error = item.values_list("answer", "error").first() or (None, None)
        if error is not None:
            raise codec.decode_error(error)
        if answer is not None:
            return answer
        if not is_open:
            raise RunEnded(f"Run {run} ended without answering {request['name']!r}.")
        pause = None if drain else next(pauses, None)
        if pause is None:
            raise WaitTimeout(
                f"Run {run} has not answered {request['name']!r} in time. "
                "It still will, at its next wait with an on_ask() handler of that name."
            )
        yield pause


def steer(database: str, run: UUID, kind: InboxKind, reason: str) -> bool:
    """False if the run has ended."""

    def send(to: str, reason: str) -> bool:
        answer = _send(database, {"to": to, "kind": kind.value, "name": reason})
        if answer["outcome"] == "sent":
            transaction.on_commit(partial(_apply_now, database, to, answer["item"]), database)
        return bool(answer["outcome"] == "sent")

    return recorded(f"{kind.value} run", send, str(run), storable(str(reason)))


def _apply_now(database: str, run: str, item: int) -> None:
    """Saves waiting for a worker, or for there to be one. Whatever stays undone here, a worker does."""
    try:
        for pause in polling.pauses(0.2):
            ended = DjangoSession(database).call("deliver", {"run": run})["ended"]
            announcements.send(signals.run_ended, database, ended)
            if not InboxItem.objects.using(database).filter(pk=item).exists():
                return
            time.sleep(pause)
    except Exception:
        announcements.log.exception("Run %s will be steered by a worker, since it could not be here.", run)
