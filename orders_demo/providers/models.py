from django.db import models


class Account(models.Model):
    """What a provider knows about one of the shop's references, such as an order."""

    provider = models.CharField(max_length=20)
    reference = models.CharField(max_length=100)
    cancelled = models.BooleanField(
        default=False, help_text="Its charges are refunded, its parcels recalled."
    )

    class Meta:
        constraints = [models.UniqueConstraint(fields=["provider", "reference"], name="one_account")]

    def __str__(self) -> str:
        return f"{self.provider} {self.reference}"


class Operation(models.Model):
    """One charge, or one booked parcel."""

    account = models.ForeignKey(Account, models.PROTECT, related_name="operations")
    idempotency_key = models.CharField(max_length=200, unique=True)
    amount = models.DecimalField(max_digits=12, decimal_places=2, default=0)
    requests = models.PositiveIntegerField(default=0, help_text="How often it was asked for.")

    def __str__(self) -> str:
        return f"{self.account.provider}-{self.pk}"
