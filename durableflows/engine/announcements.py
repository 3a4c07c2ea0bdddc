"""The log lines and Django signals that tell of a run's progress."""

import logging
from collections import Counter
from collections.abc import Collection
from typing import Any

from django.dispatch import Signal

from durableflows import codec, signals
from durableflows.models import WorkflowRun
from durableflows.statuses import RunStatus
from durableflows.store.records import Claim, Json

log = logging.getLogger("durableflows")
READABLE_BATCH = 4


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


def log_successes(claims: Collection[Claim]) -> None:
    """A line for each, or one for all when so many end together that nobody could read along."""
    if len(claims) <= READABLE_BATCH or log.isEnabledFor(logging.DEBUG):
        for claim in claims:
            log.info("%s succeeded.", label(claim), extra={"run_id": claim.run, "workflow": claim.workflow})
    else:
        counts = Counter(claim.workflow for claim in claims).most_common()
        log.info("Succeeded: %s.", ", ".join(f"{count} runs of {name}" for name, count in counts))


def log_finish(claim: Claim, change: Json, *, ended: bool) -> Signal | None:
    """Returns the Django signal that the change calls for."""
    ids = {"run_id": claim.run, "workflow": claim.workflow}
    if ended:
        ending = change["ending"]
        if ending["status"] == RunStatus.SUCCEEDED:
            log_successes([claim])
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
