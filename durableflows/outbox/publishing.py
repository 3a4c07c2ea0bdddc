"""Writing an outbox message, in the caller's transaction."""

from typing import Any
from uuid import UUID

from django.db.models import Model

from durableflows import codec
from durableflows.client.context import async_form, database_for, recorded
from durableflows.engine import middleware
from durableflows.engine.scope import ATTEMPT, EXECUTION
from durableflows.exceptions import InvalidValue, UsageError
from durableflows.options import checked_key
from durableflows.store import outbox, starts
from durableflows.store.sessions import DjangoSession
from durableflows.text import checked_name


def publish(
    topic: str, payload: Any = None, *, key: str | int | UUID | None = None, database: str | None = None
) -> UUID:
    """Each matching handler gets the message once the transaction commits; those of one key, in order."""
    topic = checked_name(topic, "topic")
    if "*" in topic or topic != topic.strip():
        raise InvalidValue(f"A topic has no * and no spaces at its ends; got {topic!r}.", "topic")
    key = None if key is None else checked_key(key)
    rows: list[Model] = []
    text = codec.encode(payload, "payload", rows)
    alias = database_for(database, rows[0] if rows else None)
    starts.require_rows_in(alias, rows)
    execution = EXECUTION.get()
    if execution is None:
        return _write(alias, topic, key, text, rows)
    if alias != execution.host.database:
        raise UsageError(
            f"Workflow code can publish only in its run's database, not in {alias!r}. Publish in a @step."
        )
    # The step is given no model instance, which it would load and lock.
    return recorded(
        f"publish {topic}"[:255], lambda *_: _write(alias, topic, key, text, rows), key, codec.digest(text)
    )


def _write(database: str, topic: str, key: str | None, payload: str, rows: list[Model]) -> UUID:
    request: dict[str, Any] = {
        "topic": topic,
        "key": key,
        "payload": payload,
        "context": middleware.capture(),
        "subjects": [starts.subject(row._meta.model, row.pk) for row in rows[: starts.MAX_SUBJECTS]] or None,
        "subscriptions": outbox.subscriptions_near(topic) or None,
    }
    attempt = ATTEMPT.get()
    if attempt and attempt.info.run_id and attempt.info.database == database:
        request |= {"run": str(attempt.info.run_id), "position": attempt.info.position}
    given = {name: value for name, value in request.items() if value is not None}
    return UUID(DjangoSession(database).call("publish", given))


apublish = async_form(publish)
