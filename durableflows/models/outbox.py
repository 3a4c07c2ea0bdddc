from django.db import models
from django.db.models import Q

from durableflows.models.fields import name_field, run_link


class MessageState(models.TextChoices):
    PENDING = "pending"  # no worker has looked at it yet
    UNHANDLED = "unhandled"  # kept until a handler for its topic appears
    RELAYED = "relayed"  # it has a delivery for each handler, and those tell the rest


class OutboxMessage(models.Model):
    """What publish() writes. Each delivery has its own copy of the payload, so either may be pruned first."""

    id = models.UUIDField(primary_key=True, editable=False)  # version 7: sorts by `created_at`
    topic = name_field()
    key = name_field(null=True, blank=True)
    payload = models.TextField()  # the codec's text
    state = name_field(choices=MessageState)
    sequence = models.BigIntegerField()  # with a key, drawn again at the commit

    context = models.TextField(null=True, blank=True)  # what middleware captured
    subjects = models.JSONField(null=True, blank=True)  # the payload's model rows, as "shop.order:7"
    subscriptions = models.JSONField(null=True, blank=True)  # the matching ones that its publisher knew
    delivery_ids = models.JSONField(null=True, blank=True)  # of runs, whose options["message"] lead back

    run = run_link("messages", null=True, blank=True)  # the run that published it
    position = models.IntegerField(null=True, blank=True)  # in that run's history

    created_at = models.DateTimeField()
    relayed_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        default_permissions = ("view",)
        permissions = (
            ("retry_outboxmessage", "Can retry the deliveries of an outbox message"),
            ("skip_outboxmessage", "Can skip the deliveries of an outbox message"),
        )
        indexes = (
            models.Index(fields=["state", "id"], name="durableflows_message_state"),
            models.Index(fields=["topic", "id"], name="durableflows_message_topic"),
            models.Index(
                fields=["key", "id"], condition=Q(key__isnull=False), name="durableflows_message_key"
            ),
            models.Index(
                fields=["run", "position"], condition=Q(run__isnull=False), name="durableflows_message_run"
            ),
            models.Index(
                fields=["state", "sequence"],
                condition=Q(relayed_at__isnull=True),
                name="durableflows_message_line",
            ),
            models.Index(
                fields=["relayed_at"],
                condition=Q(relayed_at__isnull=False),
                name="durableflows_message_relayed",
            ),
        )

    def __str__(self) -> str:
        return f"{self.topic} {self.key or self.id}"


class OutboxSubscription(models.Model):
    """A handler's topic pattern, shared so that a worker with older code relays to that handler too."""

    id = models.BigAutoField(primary_key=True)
    handler = name_field()
    pattern = name_field()
    queue = name_field()
    seen_at = models.DateTimeField()  # when a worker or a publisher last knew it
    # While it is new: the sequence up to which the unhandled messages have been offered to it.
    caught_up_to = models.BigIntegerField(null=True)

    class Meta:
        default_permissions = ()
        constraints = (
            models.UniqueConstraint(fields=["handler", "pattern", "queue"], name="durableflows_subscription"),
        )
        indexes = (
            models.Index(
                fields=["caught_up_to"],
                condition=Q(caught_up_to__isnull=False),
                name="durableflows_subscription_new",
            ),
        )

    def __str__(self) -> str:
        return f"{self.handler} {self.pattern}"
