from typing import ClassVar

from django.db import models
from django.db.models.functions import Now


class Entry(models.Model):
    run = models.IntegerField()
    step = models.IntegerField()
    last = models.BooleanField()
    at = models.DateTimeField(db_default=Now())

    objects: ClassVar[models.Manager["Entry"]] = models.Manager()

    def __str__(self) -> str:
        return f"step {self.step} of run {self.run}"
