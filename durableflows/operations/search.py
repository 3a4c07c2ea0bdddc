"""Finding runs, through indexes only."""

import json
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Func, JSONField, Q, QuerySet, TextField, Value
from django.db.models.functions import Cast, Concat, Lower, Reverse

from durableflows.client import polling
from durableflows.client.handles import Handle, get_handle
from durableflows.exceptions import InvalidValue, RunNotFound
from durableflows.models import WorkflowRun
from durableflows.models.runs import BACKWARDS_KEY
from durableflows.options import checked_tags, timestamp
from durableflows.store import statistics
from durableflows.text import is_storable

BIG_COLUMNS = ("input", "input_digests", "result", "error", "options", "context", "subjects")
# With more matches than this, walking the runs newest first soon fills a page.
FEW_MATCHES = 2000
LONGEST_TEXT = 511  # a tag's name=value


def find_runs(
    database: str,
    *,
    text: str | None = None,
    status: str | Collection[str] | None = None,
    workflow: str | None = None,
    queue: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    tags: Mapping[str, str] | None = None,
    parent: UUID | None = None,
) -> QuerySet[WorkflowRun]:
    """The runs that fit every filter, newest first. They were created at or after `since`, and before `until`."""
    runs = WorkflowRun.objects.using(database).defer(*BIG_COLUMNS).order_by("-pk")
    for column, name in (("workflow", workflow), ("queue", queue)):
        if name:
            runs = runs.filter(**{column: name}) if is_storable(name) else runs.none()
    if status:
        runs = runs.filter(status__in=[status] if isinstance(status, str) else status)
    if since:
        runs = runs.filter(pk__gte=first_id_at(since))
    if until:
        runs = runs.filter(pk__lt=first_id_at(until))
    if parent:
        runs = runs.filter(parent=parent)
    if tags:
        runs = narrowed(runs, Q(tags__contains=checked_tags(tags)))
    return matching_text(runs, text) if text else runs


def first_id_at(when: datetime) -> UUID:
    """Sorts before the id of every run created from then on. See durableflows_new_id()."""
    milliseconds, microseconds = divmod(max(round(timestamp(when) * 1e6), 0), 1000)
    return UUID(int=(milliseconds << 16 | 0x7000 | microseconds) << 64)


def matching_text(runs: QuerySet[WorkflowRun], text: str) -> QuerySet[WorkflowRun]:
    """Those with this id, key, ending of a key, tag value or tag name=value, in any case."""
    text = text.strip().strip("\ufeff\u200b").strip()
    if not text:
        return runs
    if not is_storable(text, LONGEST_TEXT):
        return runs.none()
    found = _key_ends_with(text) | _has_tag({"": [text]})
    name, equals, value = text.partition("=")
    if equals:
        found |= _has_tag({name.strip(): value.strip()})
    with suppress(ValueError):
        found |= Q(pk=UUID(text))
    return narrowed(runs, found)


def _key_ends_with(text: str) -> Q:
    def followed_by(character: str) -> Func:
        return Concat(Reverse(Lower(Value(text))), Value(character), output_field=TextField())

    # In byte order, these two ranges are nothing or punctuation: "11" is no ending of "order-4711".
    whole_word = Q(backwards_key__gte=followed_by(""), backwards_key__lt=followed_by("0"))
    whole_word |= Q(backwards_key__gte=followed_by(":"), backwards_key__lt=followed_by("a"))
    return Q(whole_word, key__isnull=False)


def _has_tag(terms: Mapping[str, object]) -> Q:
    lowered = Cast(Lower(Value(json.dumps(terms, ensure_ascii=False))), JSONField())
    return Q(tags__isnull=False, tag_terms__contains=lowered)


def narrowed(runs: QuerySet[WorkflowRun], condition: Q) -> QuerySet[WorkflowRun]:
    """Filters by a condition whose index is not in order of id, such as one on `tags` or `subjects`."""
    terms = {"backwards_key": BACKWARDS_KEY, "tag_terms": statistics.TAG_TERMS}
    everywhere = WorkflowRun.objects.using(runs.db).alias(**terms).filter(condition)
    ids = statistics.ids_if_few(everywhere, FEW_MATCHES)
    return runs.alias(**terms).filter(condition) if ids is None else runs.filter(pk__in=ids)


def find_handle(database: str, key_or_id: str) -> Handle[Any]:
    """Forgives stray spaces, but never guesses: an action must not reach a run that was not named."""
    with suppress(RunNotFound):
        return get_handle(key_or_id, database=database)
    try:
        return get_handle(key_or_id.strip(), database=database)
    except RunNotFound as error:
        near = matching_text(find_runs(database), key_or_id).first() if key_or_id.strip() else None
        if near is None:
            raise
        raise RunNotFound(f"{error} Did you mean {near.key or str(near.pk)!r}?") from None


def load_run(handle: Handle[Any], wait: float = 0) -> WorkflowRun:
    """The run's row, once it has ended or `wait` seconds have passed."""
    row = WorkflowRun.objects.using(handle.database).filter(pk=handle.id)
    for pause in polling.pauses(wait):
        if not row.filter(ended_at=None).exists():
            break
        time.sleep(pause)
    if (run := row.first()) is None:
        raise RunNotFound(f"Run {handle.id} has been deleted.")
    return run


def parse_tags(pairs: Collection[str]) -> dict[str, str]:
    """Tags as people type them: name=value."""
    parts = [pair.partition("=") for pair in pairs]
    tags = {name.strip(): value.strip() for name, _, value in parts}
    if len(tags) < len(parts) or not all(name and value for name, value in tags.items()):
        raise InvalidValue("Give each tag once, as name=value.", "tag")
    return checked_tags(tags, "tag")
