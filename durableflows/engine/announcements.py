"""The log lines and Django signals that tell of a run's progress."""

import logging
from collections.abc import Collection
from typing import Any

from django.dispatch import Signal

from durableflows import codec, signals
from durableflows.models import WorkflowRun
from durableflows.statuses import RunStatus
from durableflows.store.records import Claim, Json

log = logging.getLogger("durableflows")


def label(claim: Claim) -> str:
    return f"{claim.workflow} {claim.run}" + (f" (key {claim.key!r})" if claim.key else "")


def send(signal: Signal, database: str, runs: Collection[str], **details: Any) -> None:
    """A receiver's failure is logged, and never reaches the run."""
    if runs and signal.receivers:
        try:
            for run in WorkflowRun.objects.using(database).filter(pk__in=runs):
                signal.send_robust(WorkflowRun, run=run, **details)
        except Exception:
            log.exception("Could not load runs for a Django signal's receivers.")


def log_finish(claim: Claim, change: Json, *, ended: bool) -> Signal | None:
    """Returns the Django signal that the change calls for."""
    ids = {"run_id": claim.run, "workflow": claim.workflow}
    if ended:
        ending = change["ending"]
        if ending["status"] == RunStatus.SUCCEEDED:
            log.info("%s succeeded.", label(claim), extra=ids)
        else:
            error = codec.describe_error(ending["error"])
            level = logging.ERROR if ending["status"] == RunStatus.FAILED else logging.INFO
            log.log(
                level, "%s %s: %s: %s", label(claim), ending["status"], error.type, error.message, extra=ids
            )
        return signals.run_ended
    release = change.get("release")
    if release and release["state"] == "blocked":
        trace = codec.describe_error(release["error"]).traceback
        log.error("%s is blocked: %s\n%s", label(claim), release["reason"], trace, extra=ids)
        return signals.run_blocked
    if release and release["state"] == "waiting":
        log.debug("%s: %s", label(claim), release["reason"], extra=ids)
    return None


def announce_finish(database: str, claim: Claim, change: Json, *, ended: bool) -> None:
    if signal := log_finish(claim, change, ended=ended):
        send(signal, database, [claim.run])
