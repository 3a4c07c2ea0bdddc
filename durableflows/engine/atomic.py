"""An atomic step's transaction: its ORM writes and its checkpoint, as one commit."""

from django.db import connections

from durableflows.engine.announcements import log
from durableflows.engine.attempt import Attempt
from durableflows.engine.execution import Execution
from durableflows.exceptions import Cancelled
from durableflows.statuses import EntryStatus
from durableflows.store import transactions, wire
from durableflows.store.records import Entry, Json


def run_atomically(execution: Execution, attempt: Attempt) -> tuple[Entry, Json]:
    """Returns the entry as it was committed, and the checkpoint's answer."""
    host, entry = execution.host, attempt.entry
    connection = connections[host.database]
    committed: list[bool] = []
    try:
        with host.atomic(connection):
            host.begin(connection, attempt)
            connection.on_commit(lambda: committed.append(True))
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
            # A copy, since the commit may yet fail, as on a deferred foreign key.
            done = Entry(
                entry.position,
                entry.kind,
                entry.name,
                EntryStatus.SUCCEEDED,
                entry.arguments,
                entry.digest,
                outcome,
                attempts=entry.attempts + 1,
                started_at=entry.started_at,
                ended_at=execution.claim.now(),
                recorded=entry.recorded,
            )
            answer = host.commit_step(connection, execution, done)
    except Exception:
        if not committed:
            raise
        log.exception("An on_commit hook of step %s failed. The step itself is committed.", attempt.step.name)
    return done, answer
