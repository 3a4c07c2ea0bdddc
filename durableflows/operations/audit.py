"""Writing to the audit log."""

from uuid import UUID

from durableflows.models import AuditEntry, WorkflowRun
from durableflows.text import storable


def record(
    database: str,
    action: str,
    *,
    who: object,
    via: str,
    run: UUID | None = None,
    target: str = "",
    detail: str = "",
) -> AuditEntry:
    """Writes an audit entry. `who` is a user or a name."""
    name = who.get_username() if hasattr(who, "get_username") else who
    return AuditEntry.objects.using(database).create(
        who=storable(str(name), 255),
        action=action,
        via=via,
        run_id=run,
        target=storable(target),
        detail=storable(detail),
    )


def record_export(run: WorkflowRun, *, who: object, via: str) -> None:
    """An export hides no secret, so it is recorded like an action."""
    record(run._state.db or "default", "export", who=who, via=via, run=run.pk, target=run.workflow)
