"""What `manage.py check` reports, in a project of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from django.core import checks

ROOT = Path(__file__).parents[2]
POSTGRES = {"ENGINE": "django.db.backends.postgresql", "NAME": "never_connected_to"}
WORKFLOWS = """\
from datetime import datetime
from durableflows import now, step, workflow

@step
def stamp():
    return datetime.now()

@workflow
def dated():
    return {}
"""


def manage_check(folder, *, database=POSTGRES, setting=None, returned="now()"):
    (folder / "billing").mkdir()
    (folder / "billing/__init__.py").touch()
    (folder / "billing/workflows.py").write_text(WORKFLOWS.format(returned))
    (folder / "project.py").write_text(
        f"INSTALLED_APPS = ['durableflows', 'billing']\nDATABASES = {{'default': {database!r}}}\n"
        f"DURABLEFLOWS = {setting or {}!r}\nSECRET_KEY = 'x'\n"
    )
    return subprocess.run(
        [sys.executable, "-m", "django", "check", "--settings=project", "--fail-level=WARNING"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )


def test_a_correct_project_passes(tmp_path):
    done = manage_check(tmp_path)
    assert (done.returncode, done.stderr) == (0, "")


def test_every_fault_is_reported_at_once(tmp_path):
    sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    done = manage_check(tmp_path, database=sqlite, setting={"LAESE": 5}, returned="datetime.now()")
    assert done.returncode == 1
    assert (
        "(durableflows.E001) durableflows needs PostgreSQL, and database 'default' is SQLite" in done.stderr
    )
    assert "(durableflows.E002) DURABLEFLOWS has no key 'LAESE'. Did you mean 'LEASE'?" in done.stderr
    assert "billing/workflows.py:10" in done.stderr
    assert "workflows.py:6" not in done.stderr


@pytest.mark.parametrize(
    ("setting", "code", "message"),
    [
        ({"QUEUES": {"payments": {"concurency": 2}}}, "E002", "Did you mean 'concurrency'?"),
        ({"LEASE": "soon"}, "E002", "must be seconds or a timedelta"),
        ({"MIDDLEWARE": ["nowhere.Missing"]}, "E003", "nowhere"),
    ],
)
def test_a_bad_setting(settings, setting, code, message):
    settings.DURABLEFLOWS = setting
    (found,) = [
        each for each in checks.run_checks(tags=["durableflows"]) if each.id == f"durableflows.{code}"
    ]
    assert message in found.msg
