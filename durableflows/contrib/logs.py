"""Puts the current run and step on every log record of the process, whichever logger makes it."""

import logging
from collections.abc import Callable
from typing import Any

from durableflows.engine.scope import ATTEMPT, EXECUTION

# Prefixed, because logging refuses an `extra` that has the name of an existing attribute, as "run_id" might.
_OUTSIDE: dict[str, object] = dict.fromkeys(
    ("workflow_name", "workflow_run_id", "workflow_run_key", "workflow_step", "workflow_attempt"), ""
)


def current_ids() -> dict[str, object]:
    attempt = ATTEMPT.get()
    execution = attempt.execution if attempt else EXECUTION.get()
    if execution is None:
        return _OUTSIDE
    claim = execution.claim
    workflow, run, key = claim.workflow, claim.run, claim.key
    # A step that runs elsewhere belongs to its caller's run.
    if caller := (claim.options or {}).get("caller"):
        workflow, run, key = caller["workflow"], claim.parent or run, caller["key"]
    step = (attempt.step.name, attempt.entry.attempts + 1) if attempt else ("", "")
    return dict(zip(_OUTSIDE, (workflow, run, key or "", *step), strict=True))


class _RecordFactory:
    def __init__(self, inner: Callable[..., logging.LogRecord]) -> None:
        self._inner = inner

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record = self._inner(*args, **kwargs)
        vars(record).update(current_ids())
        return record


def _take_engine_ids(record: logging.LogRecord) -> bool:
    """The engine also writes about a run from outside it, and names the run in `extra`."""
    given = vars(record)
    for extra, name in (
        ("run_id", "workflow_run_id"),
        ("workflow", "workflow_name"),
        ("step", "workflow_step"),
    ):
        if extra in given and not given.get(name):
            given[name] = given[extra]
    return True


def install() -> None:
    if not isinstance(current := logging.getLogRecordFactory(), _RecordFactory):
        logging.setLogRecordFactory(_RecordFactory(current))
    logging.getLogger("durableflows").addFilter(_take_engine_ids)
