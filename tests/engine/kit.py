"""Steps and checks that the engine's tests share."""

import pytest
from django.db import connection

from durableflows import (
    NonRetryableError,
    RunFailed,
    atomic_step,
    current_step,
    step,
    wait_for_signal,
    workflow,
)
from tests.app.models import Account, Row

script = None  # what `scripted` runs


class Declined(NonRetryableError):
    def __init__(self, code, *, final=True):
        super().__init__(f"declined: {code}")
        self.code = code


@atomic_step
def write(text):
    Row.objects.using(current_step().database).create(run=text)
    return text


@step
def echo(value):
    return value


@step
def decline(code="no funds"):
    raise Declined(code)


@step
def until_mended(text):
    if not Account.objects.filter(name="mended").exists():
        raise Declined(text)
    Row.objects.create(run=text)
    return text


@workflow
def receiver(name="go"):
    return wait_for_signal(name)


@workflow
def scripted(*args):
    return script(*args)


def deploy(function):
    """Makes this the code of `scripted`, as a deploy would."""
    global script
    script = function


def started(flows, function, *args, **options):
    deploy(function)
    handle = scripted.using(**options).start(*args)
    flows.drain()
    return handle


def mend():
    Account.objects.create(name="mended")


def written(database="default"):
    return list(Row.objects.using(database).order_by("pk").values_list("run", flat=True))


def failure(handle, timeout=None):
    with pytest.raises(RunFailed) as raised:
        handle.result(timeout)
    return raised.value.__cause__


def blocked_by(handle):
    assert handle.status() == "blocked"
    return handle.reason()


def sql(statement, *params):
    with connection.cursor() as cursor:
        cursor.execute(statement, params)
        return cursor.fetchone()[0] if cursor.description else None
