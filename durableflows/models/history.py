from django.db import models
from django.db.models import Q

from durableflows.models.fields import run_link


class WorkflowStep(models.Model):
    """One entry of a run's history: a step, a wait or another durable call. A closed one is final."""

    id = models.BigAutoField(primary_key=True)
    run = run_link("steps")
    position = models.IntegerField()
    kind = models.TextField()  # an EntryKind
    name = models.TextField()
    status = models.TextField()  # an EntryStatus
    arguments = models.TextField(null=True, blank=True)  # with a digest: only a readable preview
    digest = models.TextField(null=True, blank=True)
    outcome = models.TextField(null=True, blank=True)  # the result if it succeeded, else the error
    heartbeat = models.TextField(null=True, blank=True)
    attempts = models.IntegerField(db_default=0)
    setbacks = models.IntegerField(db_default=0)  # database troubles, which use up no attempt
    child = run_link("+", null=True, blank=True)
    started_at = models.DateTimeField()
    wake_at = models.DateTimeField(null=True, blank=True)  # a wait's deadline, or the next attempt
    ended_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name = "history entry"
        verbose_name_plural = "history entries"
        default_permissions = ()
        constraints = (
            models.UniqueConstraint(fields=["run", "position"], name="durableflows_step_position"),
        )
        indexes = (
            models.Index(
                fields=["child", "status"], condition=Q(child__isnull=False), name="durableflows_step_child"
            ),
        )

    def __str__(self) -> str:
        return f"{self.position}: {self.kind} {self.name}"


class FailedAttempt(models.Model):
    """Kept for people to read; replay never loads these."""

    id = models.BigAutoField(primary_key=True)
    run = run_link("failed_attempts")
    position = models.IntegerField()
    number = models.IntegerField()
    error = models.TextField()
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
        constraints = (
            models.UniqueConstraint(
                fields=["run", "position", "started_at"], name="durableflows_attempt_once"
            ),
        )

    def __str__(self) -> str:
        return f"attempt {self.number} at {self.position}"
