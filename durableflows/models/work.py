from django.db import models
from django.db.models import Q

from durableflows.models.fields import name_field


class Work(models.Model):
    """The one narrow row of an open run: all that claiming, waking and fencing touch."""

    run = models.OneToOneField(
        "durableflows.WorkflowRun",
        models.DO_NOTHING,
        primary_key=True,
        db_constraint=False,
        related_name="work",
    )
    workflow = name_field()
    queue = name_field()
    priority = models.SmallIntegerField()
    state = models.TextField()  # a WorkState
    due_at = models.DateTimeField(null=True)
    # The fence. Positive while claimed; 0 until the first claim; -1 between claims.
    token = models.BigIntegerField(db_default=0)
    worker = models.ForeignKey(
        "Worker", models.DO_NOTHING, null=True, db_constraint=False, db_index=False, related_name="work"
    )
    concurrency_key = name_field(null=True)
    turn = models.BigIntegerField(null=True)  # with one, a key's runs go strictly one after another
    woken = models.BooleanField(db_default=False)  # something arrived while it was running
    children_ended = models.IntegerField(db_default=0)
    wake_at_children = models.IntegerField(null=True)
    cancel_reason = models.TextField(null=True)
    pause_wanted = models.BooleanField(db_default=False)
    crashes = models.SmallIntegerField(db_default=0)  # in a row, at `crash_position`
    crash_position = models.IntegerField(null=True)
    blocked_versions = models.JSONField(null=True)  # the code versions that it blocked under
    announce = models.BooleanField(db_default=False)  # its insertion sends a hint at commit

    class Meta:
        default_permissions = ()
        indexes = (
            models.Index(
                fields=["queue", "workflow", "priority", "due_at"],
                condition=Q(state="ready"),
                name="durableflows_work_ready",
            ),
            models.Index(
                fields=["due_at"],
                condition=Q(state="waiting", due_at__isnull=False),
                name="durableflows_work_timers",
            ),
            models.Index(
                fields=["queue"], condition=Q(worker__isnull=False), name="durableflows_work_running"
            ),
            models.Index(
                fields=["state", "workflow"],
                condition=Q(state__in=["blocked", "suspect"]),
                name="durableflows_work_troubled",
            ),
            models.Index(
                fields=["queue", "concurrency_key", "state", "-priority", "due_at"],
                condition=Q(concurrency_key__isnull=False, turn__isnull=True),
                name="durableflows_work_keyed",
            ),
            models.Index(
                fields=["concurrency_key", "turn"],
                condition=Q(turn__isnull=False),
                name="durableflows_work_turns",
            ),
        )

    def __str__(self) -> str:
        return f"{self.state} {self.workflow}"


class Admission(models.Model):
    """A note that a concurrency key's runs changed state, so that a held one may now be due."""

    id = models.BigAutoField(primary_key=True)
    queue = models.TextField()
    concurrency_key = models.TextField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.queue} {self.concurrency_key}"


class Queue(models.Model):
    """Exists only for a queue that has been paused."""

    name = name_field(primary_key=True)
    paused = models.BooleanField(db_default=False)

    class Meta:
        default_permissions = ("view", "change")

    def __str__(self) -> str:
        return str(self.name)


class QueueRate(models.Model):
    """Apart from Queue, whose row a user's open transaction may have locked."""

    queue = name_field(primary_key=True)
    spent_until = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.queue)


class Worker(models.Model):
    """A live worker process, and the one lease that covers all its runs."""

    id = models.UUIDField(primary_key=True)
    host = models.TextField()
    pid = models.IntegerField()
    threads = models.IntegerField()
    queues = models.JSONField(null=True)  # null: every queue
    workflows = models.JSONField()
    version = models.TextField()
    stopping = models.BooleanField(db_default=False)
    abandoned_runs = models.JSONField(null=True)  # runs with a timed-out attempt still going here
    started_at = models.DateTimeField()
    expires_at = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.host}:{self.pid}"
