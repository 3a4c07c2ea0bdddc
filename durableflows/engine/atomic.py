"""An atomic step's transaction: its ORM writes and its checkpoint, as one commit."""

from django.db.backends.base.base import BaseDatabaseWrapper

from durableflows.engine.announcements import log
from durableflows.engine.attempt import Attempt
from durableflows.engine.execution import Execution
from durableflows.exceptions import Cancelled
from durableflows.store import transactions, wire
from durableflows.store.records import Json


def run_atomically(
    execution: Execution, attempt: Attempt, connection: BaseDatabaseWrapper
) -> tuple[str, float, Json]:
    """Returns the outcome and its time as they were committed, and the checkpoint's answer."""
    host = execution.host
    try:
        with host.atomic(connection):
            host.begin(connection, attempt)
            try:
                outcome = attempt.perform()
            except Exception as error:
                if wire.driver_error(error) is None:  # the step's own error may hide an outage
                    transactions.require_connected(connection)
                raise
            transactions.require_committable(connection, attempt.step.name)
            with attempt.lock:
                if attempt.given_up:
                    raise Cancelled(f"This attempt of {attempt.step.name} has been given up.")
                attempt.committing = True
            ended_at = execution.claim.now()
            answer = host.commit_step(connection, execution, attempt, outcome, ended_at)
    except Exception:
        if not attempt.committed:
            raise
        log.exception("An on_commit hook of step %s failed. The step itself is committed.", attempt.step.name)
    return outcome, ended_at, answer
