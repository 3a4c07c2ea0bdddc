"""The request that durableflows_start() takes."""

import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from inspect import BoundArguments
from itertools import islice
from typing import Any, NamedTuple

from django.db import router
from django.db.models import Model

from durableflows import codec
from durableflows.exceptions import InvalidArguments, InvalidValue, KeyConflict
from durableflows.options import timestamp
from durableflows.registry import Definition
from durableflows.statuses import RunKind
from durableflows.store.records import Json
from durableflows.store.sessions import Session

MAX_SUBJECTS = 20
# Past this, a key's start from Python is not compared with one from plain JSON.
MAX_PLAIN_COMPARISON = 10_000


class Input(NamedTuple):
    text: str
    rows: list[Model]  # the model instances in it
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def as_json(self) -> list[Any]:
        found = [subject(row._meta.model, row.pk) for row in self.rows[:MAX_SUBJECTS]]
        return [self.text, found] if found else [self.text]


def subject(model: type[Model], pk: object) -> str:
    """How a run's `subjects` name a row."""
    return f"{(model._meta.concrete_model or model)._meta.label_lower}:{pk!s}".replace("\0", "")


def subjects_in(arguments: str) -> list[str]:
    found = []

    def note(model: type[Model], pk: object) -> codec.ModelReference:
        found.append(subject(model, pk))
        return codec.ModelReference(model, pk)

    codec.decode_call(arguments, note)
    return found[:MAX_SUBJECTS]


def require_rows_in(database: str, rows: list[Model]) -> None:
    """A reference is loaded from the run's database, where the same key could be another row."""
    for row in rows:
        if (home := router.db_for_write(row._meta.model, instance=row)) != database:
            raise InvalidValue(
                f"{row._meta.label} {row.pk!r} is in database {home!r}, and the run is in {database!r}. "
                "Pass its primary key instead, or start the run with using(database=...)."
            )


def bind(definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundArguments:
    try:
        return definition.signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InvalidArguments(f"{definition.name}{definition.signature}: {error}.") from None


def encode_arguments(
    definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any], rows: list[Model] | None = None
) -> str:
    if kwargs or len(args) not in definition.fitting_counts:
        bind(definition, args, kwargs)
        if not kwargs:
            definition.fitting_counts.add(len(args))
    return codec.encode_call(args, kwargs, rows)


def encode_input(definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Input:
    rows: list[Model] = []
    return Input(encode_arguments(definition, args, kwargs, rows), rows, args, kwargs)


def start_request(definition: Definition, inputs: list[list[Any]], context: str | None) -> Json:
    options = definition.options
    if options.key is None and (options.debounce or options.if_exists):
        raise InvalidValue("debounce and if_exists need a key. Add key=... to using().", "key")
    after = options.run_after
    request: Json = {
        "workflow": definition.name,
        "kind": definition.kind,
        "inputs": inputs,
        "context": context,
        "queue": definition.queue,
        "priority": options.priority,
        "key": options.key,
        "if_exists": "debounce" if options.debounce else options.if_exists,
        "at": timestamp(after) if isinstance(after, datetime) else None,
        "delay": options.debounce or (None if isinstance(after, datetime) else after),
        "tags": options.tags,
        "concurrency_key": options.concurrency_key,
        "detached": options.detached,
        "queue_timeout": options.queue_timeout,
    }
    if definition.kind == RunKind.WORKFLOW:
        request["timeout"] = options.timeout
    elif options is not definition.declared and (overrides := options.attempt_overrides(definition.declared)):
        request["options"] = {"overrides": overrides}
    if options.debounce:
        request["options"] = request.get("options", {}) | {"debounced": True}
    return {name: value for name, value in request.items() if value}


def fingerprint(definition: Definition, given: Input) -> Json:
    """What tells a repeated start of a key from a conflicting one, however the arguments were passed."""
    bound, parameters = bind(definition, given.args, given.kwargs), definition.signature.parameters
    # Defaults are dropped, not filled in, so that a deploy may add a parameter.
    named = {
        name: value
        for name, value in bound.arguments.items()
        if not (type(value) is type(default := parameters[name].default) and value == default)
    }
    fingerprints: Json = {"digest": codec.digest(codec.encode_call((), named))}
    if len(given.text) <= MAX_PLAIN_COMPARISON:
        # The object and the array that plain JSON would spell this call as.
        keywords = dict(islice(bound.arguments.items(), len(bound.args))) | bound.kwargs
        forms = [keywords] if bound.kwargs else [keywords, bound.args]
        fingerprints["plain_forms"] = [codec.to_plain(form) for form in forms]
    return fingerprints


def start(session: Session, request: Json) -> tuple[list[str], bool]:
    """The ids of the runs, and whether they are new."""
    answer = session.call("start", request | {"seed": os.urandom(16).hex()})
    if "conflict" in answer:
        raise KeyConflict(answer["conflict"])
    return answer["ids"], answer["created"]
