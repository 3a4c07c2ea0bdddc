from django.db import models
from django.db.models import Q

from durableflows.models.fields import name_field, run_link


class Schedule(models.Model):
    """Starts a run at each tick of a cron expression or an interval. Change one through get_schedule()."""

    id = models.BigAutoField(primary_key=True)
    name = name_field()
    workflow = name_field()
    cron = models.TextField(db_default="", blank=True)
    every = models.FloatField(null=True, blank=True)  # seconds, counted from `created_at`
    timezone = models.TextField()
    missed = models.TextField()
    overlap = models.TextField()
    input = models.TextField()
    options = models.JSONField(null=True, blank=True)  # what using() changed
    context = models.TextField(null=True, blank=True)  # what middleware captured

    declared = models.BooleanField(db_default=False)  # by @schedule, not by create_schedule()
    confirmed_at = models.DateTimeField(null=True, blank=True)  # when code last declared it just so
    superseded = models.JSONField(null=True, blank=True)  # digests of its earlier declarations

    paused = models.BooleanField(db_default=False)
    next_at = models.DateTimeField(null=True, blank=True)  # the next tick; null while paused
    due_at = models.DateTimeField(null=True, blank=True)  # later than the tick while claimed or in error
    revision = models.BigIntegerField(db_default=0)  # the fence: a claim or a change moves it
    last_at = models.DateTimeField(null=True, blank=True)  # when `last_run` was started
    last_run = run_link("+", null=True, blank=True)
    error = models.TextField(db_default="", blank=True)  # why it cannot start its runs
    created_at = models.DateTimeField()

    class Meta:
        default_permissions = ("view", "change", "delete")
        constraints = (models.UniqueConstraint(fields=["name"], name="durableflows_schedule_name"),)
        indexes = (
            models.Index(
                fields=["workflow", "due_at"],
                condition=Q(declared=False, due_at__isnull=False),
                name="durableflows_schedule_due",
            ),
            models.Index(fields=["name"], condition=Q(declared=True), name="durableflows_schedule_code"),
        )

    def __str__(self) -> str:
        return str(self.name)

    @property
    def timing(self) -> str:
        return f"{self.cron} ({self.timezone})" if self.every is None else f"every {self.every:.15g} s"
