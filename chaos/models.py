"""What the soak's own workflows write. No unique key hides a doubled write."""

from django.db import models


class Batch(models.Model):
    id = models.IntegerField(primary_key=True)
    size = models.IntegerField()
    doomed = models.BooleanField()  # it ends only by a cancel

    def __str__(self) -> str:
        return f"batch-{self.pk}"


class Entry(models.Model):
    batch = models.IntegerField(db_index=True)
    kind = models.TextField()
    number = models.IntegerField()

    def __str__(self) -> str:
        return f"batch-{self.batch} {self.kind} {self.number}"


class Receipt(models.Model):
    """An outbox message, each time that its handler got it."""

    batch = models.IntegerField(db_index=True)
    kind = models.TextField()
    message = models.UUIDField()

    def __str__(self) -> str:
        return f"batch-{self.batch} {self.kind}"


class Tick(models.Model):
    scheduled_at = models.DateTimeField()

    def __str__(self) -> str:
        return str(self.scheduled_at)
