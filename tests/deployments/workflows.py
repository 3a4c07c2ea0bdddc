"""What the deployed workers run. Each write is a row, so a doubled one shows."""

import time

from django.db import connection, transaction
from django.db.models import F

from durableflows import Retry, atomic_step, gather, sleep, step, wait_for_signal, workflow
from tests.app.models import Account, Row
from tests.support.probes import gate, trace


@atomic_step
def write(run, number):
    Row.objects.create(run=run, step=number)


@step(retry=Retry(attempts=1))
def count(run):
    trace(f"counted {run}")
    return Row.objects.filter(run=run).count()


@workflow(name="helper")
def helper(run):
    write(run, 1)


@workflow(name="tour")
def tour(run):
    """Once through each kind of commit. Leaves rows 0 to 3."""
    write(run, 0)
    seen = count(run)
    gather([helper.start(run), write.start(run, 2)])
    sleep(0.01)
    write(run, wait_for_signal("number"))
    return seen


def _deposit(name):
    Account.objects.filter(name=name).update(balance=F("balance") + 1)
    gate(name)
    Account.objects.get(name=name)


@atomic_step
def deposit_atomically(name):
    _deposit(name)


@step(retry=Retry(attempts=1))
def deposit_plainly(name):
    with transaction.atomic():
        _deposit(name)


@workflow(name="deposit")
def deposit(name):
    """Stops at a gate while it holds the account's lock."""
    (deposit_atomically if name == "atomic" else deposit_plainly)(name)


@atomic_step(name="slow_query")
def slow_query(seconds):
    trace("slow query")
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_sleep(%s)", [seconds])


@atomic_step(name="isolated", isolation="repeatable read")
def isolated(run):
    """An isolation level gives it a BEGIN of its own."""
    Row.objects.create(run=run)


@atomic_step
def write_slowly(run):
    Row.objects.create(run=run)
    time.sleep(0.1)


@workflow(name="hog")
def hog(run):
    write_slowly(run)
    return count(run)


class ReplicaRouter:
    def db_for_read(self, model, **hints):
        return "replica"

    def db_for_write(self, model, **hints):
        return "default"
