"""A run's history as JSON, from which it can be replayed with no database."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

from django.db import DEFAULT_DB_ALIAS

from durableflows import codec
from durableflows.engine.replay import unowned_claim
from durableflows.exceptions import InvalidValue
from durableflows.models import WorkflowRun
from durableflows.store import history
from durableflows.store.records import Claim, Entry, Json
from durableflows.store.sessions import DjangoSession

FORMAT = "durableflows history"
VERSION = 1
# Middleware's context is left out: only steps use it, and a replay runs none.
_RUN_FIELDS = (
    "run", "workflow", "key", "queue", "priority", "input", "input_is_plain", "options", "tags", "parent",
    "history_start", "revision",
)  # fmt: skip
_ENTRY_FIELDS = (
    "position", "kind", "name", "status", "arguments", "digest", "outcome", "attempts", "child", "started_at",
    "wake_at", "ended_at",
)  # fmt: skip
_TYPES: dict[type, Json] = {made: get_type_hints(made) for made in (Claim, Entry)}


@dataclass(frozen=True)
class Export:
    claim: Claim
    entries: list[Entry]


def export_history(run: WorkflowRun) -> Json:
    """Values stay exactly as they are stored, so nothing in them is hidden."""
    session, claim = DjangoSession(run._state.db or DEFAULT_DB_ALIAS), unowned_claim(run)
    entries: list[Entry] = []
    more = True
    while more:
        page, more, _ = history.entries_from(session, claim.run, claim.history_start + len(entries))
        entries += page
    return {
        "format": FORMAT,
        "version": VERSION,
        "run": {name: getattr(claim, name) for name in _RUN_FIELDS},
        "entries": [{name: getattr(entry, name) for name in _ENTRY_FIELDS} for entry in entries],
    }


def read_export(source: Json | str | os.PathLike[str]) -> Export:
    """Takes what export_history() gave, or the path of a file that holds it."""
    if isinstance(source, str | os.PathLike):
        return _checked(_load(Path(source)), str(source))
    return _checked(source, "This value")


def _load(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())  # given bytes, it takes a byte-order mark
    except OSError as error:
        raise InvalidValue(f"{str(file)[:200]} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InvalidValue(f"{file} is not valid JSON: {error}. Export the history again.") from None


def _checked(export: Any, name: str) -> Export:
    if not isinstance(export, dict) or export.get("format") != FORMAT:
        raise InvalidValue(
            f"{name} is not an exported history. Make one with `manage.py workflows show RUN --export`."
        )
    if export.get("version") != VERSION:
        raise InvalidValue(
            f"{name} has export version {export.get('version')!r}, and this durableflows reads version {VERSION}."
        )
    try:
        claim = Claim(**_fields(export.get("run"), Claim, _RUN_FIELDS, "run"), context=None, unstarted=False)
        codec.check_instance(export.get("entries"), list, "entries")
        entries = [
            Entry(**_fields(entry, Entry, _ENTRY_FIELDS, f"entries[{index}]"))
            for index, entry in enumerate(export["entries"])
        ]
        for position, entry in enumerate(entries, claim.history_start):
            if entry.position != position:
                raise InvalidValue(f"the entry at position {position} is missing.")
    except InvalidValue as error:
        raise InvalidValue(f"{name} is damaged: {error} Export the history again.") from None
    return Export(claim, entries)


def _fields(given: Any, made: type, names: tuple[str, ...], path: str) -> Json:
    codec.check_instance(given, dict, path)
    for name in names:
        if name not in given:
            raise InvalidValue(f"{path} has no {name!r}.")
        codec.check_instance(given[name], _TYPES[made][name], f"{path}.{name}")
    return {name: given[name] for name in names}
