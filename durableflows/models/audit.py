from django.db import models
from django.db.models import Q
from django.utils import timezone


class AuditEntry(models.Model):
    """Who did what through the admin, the REST API or a command. It outlives the run, so it holds no payload."""

    class Via(models.TextChoices):
        ADMIN = "admin"
        API = "api", "API"
        COMMAND = "command"

    id = models.BigAutoField(primary_key=True)
    who = models.TextField()  # text, so that it fits any user model and outlives the user
    action = models.TextField()
    run_id = models.UUIDField(null=True, blank=True)
    target = models.TextField(blank=True)  # the run's workflow, or a queue, schedule or message
    detail = models.TextField(blank=True)
    via = models.TextField(choices=Via)
    created_at = models.DateTimeField("when", default=timezone.now)

    class Meta:
        verbose_name_plural = "audit entries"
        default_permissions = ("view",)
        indexes = (
            models.Index(
                fields=["run_id", "id"], condition=Q(run_id__isnull=False), name="durableflows_audit_run"
            ),
        )

    def __str__(self) -> str:
        return f"{self.who}: {self.action} {self.target}"
