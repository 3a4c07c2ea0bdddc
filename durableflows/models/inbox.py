from django.db import models
from django.db.models import Q

from durableflows.models.fields import run_link


class InboxItem(models.Model):
    """Something sent to a run. Senders only insert, so they never hold a lock that a worker needs.

    Signals and asks stay, for deduplication and for people to read. Other kinds go once delivered.
    """

    id = models.BigAutoField(primary_key=True)
    run = run_link("inbox", null=True, blank=True)
    kind = models.TextField()  # an InboxKind
    name = models.TextField(db_default="")  # the signal's name, or the reason for steering
    payload = models.TextField(null=True, blank=True)
    payload_is_plain = models.BooleanField(db_default=False)
    dedupe = models.TextField(null=True, blank=True)
    held_for = models.TextField(null=True, blank=True)  # the key of a run that has not started
    held_until = models.DateTimeField(null=True, blank=True)
    sent_at = models.DateTimeField()
    due_at = models.DateTimeField(null=True, blank=True)  # null once delivered
    position = models.IntegerField(null=True, blank=True)  # where the run consumed it
    answer = models.TextField(null=True, blank=True)
    error = models.TextField(null=True, blank=True)

    class Meta:
        default_permissions = ()
        constraints = (
            models.UniqueConstraint(
                fields=["run", "dedupe"], condition=Q(dedupe__isnull=False), name="durableflows_inbox_dedupe"
            ),
            models.UniqueConstraint(
                fields=["held_for", "dedupe"],
                condition=Q(held_for__isnull=False),
                name="durableflows_inbox_held",
            ),
        )
        indexes = (
            models.Index(fields=["due_at"], condition=Q(due_at__isnull=False), name="durableflows_inbox_due"),
            models.Index(
                fields=["run", "position", "id"],
                condition=Q(kind__in=["signal", "ask"]),
                name="durableflows_inbox_signals",
            ),
            models.Index(
                fields=["run"], condition=~Q(kind__in=["signal", "ask"]), name="durableflows_inbox_steering"
            ),
        )

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"
