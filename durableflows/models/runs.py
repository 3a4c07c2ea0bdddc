from django.db import models
from django.db.models import Q
from django.db.models.functions import Collate, Lower, Reverse

from durableflows.models.fields import name_field, run_link
from durableflows.statuses import RunKind, RunStatus

# Backwards, so that one index finds a key both whole and by its ending, as "4711" in "order-4711".
BACKWARDS_KEY = Collate(Reverse(Lower("key")), "C")


class WorkflowRun(models.Model):
    """One execution of a workflow, or of a single step. Values are the codec's text."""

    id = models.UUIDField(primary_key=True, editable=False)  # version 7: sorts by `created_at`
    workflow = name_field()
    kind = models.TextField(db_default=RunKind.WORKFLOW.value)
    status = name_field(choices=RunStatus)
    reason = models.TextField(db_default="", blank=True)  # what it waits for, or why it is blocked
    key = models.TextField(null=True, blank=True)
    holds_key = models.BooleanField(db_default=False)  # false once a later run may take the key
    queue = name_field()  # empty after a start from SQL, until a worker knows the workflow
    priority = models.SmallIntegerField(db_default=0)
    concurrency_key = models.TextField(null=True, blank=True)

    input = models.TextField()
    input_is_plain = models.BooleanField(db_default=False)  # JSON for the annotations to convert
    input_digests = models.JSONField(null=True, blank=True)  # to compare later starts of the key
    result = models.TextField(null=True, blank=True)
    error = models.TextField(null=True, blank=True)
    options = models.JSONField(null=True, blank=True)  # for the engine, as a step's using() overrides
    context = models.TextField(null=True, blank=True)  # what middleware captured
    tags = models.JSONField(null=True, blank=True)
    subjects = models.JSONField(null=True, blank=True)  # the input's model rows, as "shop.order:7"

    parent = run_link("children", null=True, blank=True)
    detached = models.BooleanField(db_default=False)
    forked_from = run_link("+", null=True, blank=True)

    history_start = models.IntegerField(db_default=0)  # moved by continue_as_new()
    revision = models.IntegerField(db_default=0)  # counts rewrites of the history by a retry
    failed_position = models.IntegerField(null=True, blank=True)

    created_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name = "run"
        default_permissions = ("view", "delete")
        permissions = tuple(
            (f"{action}_workflowrun", f"Can {action} run")
            for action in (
                "start",
                "signal",
                "query",
                "cancel",
                "terminate",
                "pause",
                "resume",
                "retry",
                "fork",
                "export",
            )
        )
        constraints = (
            models.UniqueConstraint(fields=["key"], condition=Q(holds_key=True), name="durableflows_run_key"),
        )
        indexes = (
            models.Index(fields=["status", "id"], name="durableflows_run_status"),
            models.Index(fields=["workflow", "id"], name="durableflows_run_workflow"),
            models.Index(fields=["queue", "id"], name="durableflows_run_queue"),
            models.Index(BACKWARDS_KEY, condition=Q(key__isnull=False), name="durableflows_run_key_search"),
            models.Index(
                fields=["ended_at"], condition=Q(ended_at__isnull=False), name="durableflows_run_ended"
            ),
            models.Index(
                fields=["parent", "id"], condition=Q(parent__isnull=False), name="durableflows_run_children"
            ),
            models.Index(
                fields=["parent"],
                condition=Q(parent__isnull=False, ended_at__isnull=True, detached=False),
                name="durableflows_run_open_children",
            ),
        )

    def __str__(self) -> str:
        return f"{self.workflow} {self.key or self.id}"
