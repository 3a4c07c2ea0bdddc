import importlib.util
import re
import textwrap

import pytest

from durableflows.checks.determinism import check_function

PRELUDE = """
import datetime as dt, functools, os, random, secrets, subprocess, time, uuid, urllib.request
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from random import choice as pick
from time import sleep as nap
from uuid import uuid4 as new_id

from django.conf import settings
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group, User
from django.core.cache import cache
from django.core.mail import EmailMessage, send_mail
from django.db import connection, transaction
from django.utils import timezone
from django.utils.functional import SimpleLazyObject

import durableflows
from durableflows import now, sleep, step, uuid4

BASE = Path("/srv")
COLOURS = {"red", "green"}
STAFF = User.objects.filter(is_staff=True)
LAZY = SimpleLazyObject(lambda: 1 / 0)
clock = datetime.now

@dataclass
class Basket:
    tags: set[str]

@step(name=__name__ + ".fetch")
def fetch(item=None) -> set[str]:
    time.sleep(1)
    return {str(datetime.now()), User.objects.get().username}

@step(name=__name__ + ".owner")
def owner() -> User:
    return User.objects.get()
"""


@pytest.fixture
def check(tmp_path):
    def check(body, extra=""):
        path = tmp_path / f"flows_{tmp_path.name}.py"
        signature = "def flow(user: User, names: 'set[str]', basket: Basket, items):"
        path.write_text(
            f"{PRELUDE}\n{textwrap.dedent(extra)}\n{signature}\n{textwrap.indent(body, '    ')}\n"
        )
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return check_function(module.flow)

    return check


FAULTS = {
    "W101": [
        "datetime.now()",
        "dt.datetime.utcnow()",
        "date.today()",
        "timezone.now() + timedelta(1)",
        "timezone.localdate()",
        "time.time()",
        "clock()",
        "tick = time.monotonic\ntick()",
        "from django.utils.timezone import now\nnow()",
        "import time as t\nt.time()",
        "def handler():\n    return time.time()",
        "fetch(f'{datetime.now():%Y}')",
    ],
    "W102": ["time.sleep(1)", "nap(1)"],
    "W103": ["random.random()", "pick(items)", "random.Random()", "secrets.token_hex()", "os.urandom(4)"],
    "W104": ["uuid.uuid4()", "str(new_id())"],
    "W105": [
        "import requests\nrequests.post('/')",
        "import httpx\nwith httpx.Client() as client:\n    client.get('/')",
        "urllib.request.urlopen('/')",
        "send_mail('a', 'b', None, [])",
        "EmailMessage('a').send()",
        "cache.get('a')",
        "subprocess.run(['true'])",
    ],
    "W106": ["with open('a') as file:\n    file.read()", "(BASE / 'a').read_text()", "os.path.exists('a')"],
    "W107": [
        "User.objects.filter(pk=1).exclude(pk=2).first()",
        "get_user_model().objects.count()",
        "for row in STAFF:\n    pass",
        "with transaction.atomic():\n    pass",
        "connection.cursor()",
        "Group(name='a').save()",
    ],
    "W108": [
        "for name in names:\n    fetch(name)",
        "for name in set(items) - {1}:\n    fetch(name)",
        "for name in COLOURS.union(items):\n    fetch(name)",
        "for name in basket.tags:\n    fetch(name)",
        "found = fetch()\nfor i, name in enumerate(found):\n    fetch(name)",
        "[name for name in {item for item in items}]",
        "sorted(fetch(name) for name in names)",
        "fetch.map(names)",
        "','.join(names)",
        "names.pop()",
    ],
    "W109": ["user.email", "user.save()", "owner().groups.all()"],
}


@pytest.mark.parametrize(("code", "body"), [(code, body) for code in FAULTS for body in FAULTS[code]])
def test_reports_once(check, body, code):
    assert [message.id for message in check(body)] == [f"durableflows.{code}"]


@pytest.mark.parametrize(
    "body",
    [
        "now(); sleep(1); uuid4(); durableflows.random(); durableflows.now().date()",
        "fetch(user); fetch.start(user.pk); fetch(user.id); fetch(names)",
        "random.Random(durableflows.random()).choice(items)",
        "timezone.localtime(now()); datetime(2030, 1, 1); uuid.uuid5(uuid.NAMESPACE_DNS, 'a')",
        "for name in sorted(names):\n    fetch(name)",
        "names = sorted(names)\nfor name in names:\n    fetch(name)",
        "sum(len(n) for n in names); sorted(list(names)); {n.lower() for n in names}; 'a' in names",
        "time = items\ntime.time()\nopen = items.open\nopen()",
        "[time.time() for time in items]; (lambda random: random.random())",
        "(BASE / 'a').name; os.path.join('a', 'b'); items.get('a'); settings.DEBUG; LAZY.a()",
        "try:\n    fetch()\nexcept User.DoesNotExist:\n    pass",
        "@step\ndef inner():\n    time.time()",
        "time.time()  # noqa: durableflows",
        "time.time()  # noqa: E501, durableflows.W101",
    ],
)
def test_is_silent_on_correct_code(check, body):
    assert check(body) == []


def test_a_comment_for_another_rule_silences_nothing(check):
    assert len(check("time.time()  # noqa: durableflows.W102\ntime.time()  # noqa: E501")) == 2


def test_names_the_file_the_line_and_the_replacement(check):
    [message] = check("a = 1\ntimezone.now()")
    path, line = re.match(r"(.+):(\d+): timezone.now\(\) ", message.msg).groups()
    with open(path) as source:  # noqa: PTH123
        assert source.readlines()[int(line) - 1].strip() == "timezone.now()"
    assert message.hint == "Use durableflows.now()."


def test_follows_the_projects_helpers_once(check):
    helpers = """
        def outer(n):
            return outer(n - 1) + inner()

        @functools.cache
        def inner():
            return time.time()
    """
    [message] = check("outer(1); outer(2)", helpers)
    assert "inner()" in message.msg


def test_a_function_without_source_is_passed_over():
    assert check_function(eval("lambda: 1")) == check_function(len) == []
