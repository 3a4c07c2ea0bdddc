from django.db import models


class Row(models.Model):
    """What steps write. It has no unique key, so a doubled write shows as a second row."""

    run = models.TextField()
    step = models.IntegerField(default=0)


class Account(models.Model):
    name = models.TextField(unique=True)
    balance = models.IntegerField(default=0)


class Transfer(models.Model):
    account = models.ForeignKey(Account, models.CASCADE)
