"""The plugin, in pytest processes of its own."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_pytest(folder, source, *options):
    (folder / "test_sample.py").write_text(source)
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("DJANGO_", "PYTEST_"))
    }
    environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "pytest", "-p", "durableflows.testing.plugin", *options]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True).stdout


def test_it_is_harmless_without_django_settings_or_pytest_django(tmp_path):
    source = """
import sys

def test_django_is_not_even_imported():
    assert "django" not in sys.modules

def test_an_unrelated_failure():
    assert False
"""
    assert "1 failed, 1 passed" in run_pytest(tmp_path, source)


def test_a_failing_test_prints_the_histories_under_xdist(tmp_path):
    source = """
from durableflows import sleep, step, workflow

@step
def greet(name, password):
    return f"Hello {name}"

@workflow
def welcome():
    greet("you", "".join(["hunter", "2"]))
    sleep(3600)

def test_fails(flows):
    handle = welcome.start()
    flows.drain()
    assert handle.status() == "succeeded"
"""
    output = run_pytest(
        tmp_path, source, "-p", "pytest_django.plugin", "-p", "xdist.plugin", "-n1", "--ds=tests.settings"
    )
    section = output.partition("Workflow histories")[2]
    assert "test_sample.welcome(), run " in section, output
    assert "0 step test_sample.greet(name='you', password=" in section
    assert "succeeded -> 'Hello you'" in section
    assert "1 timer sleep waiting" in section
    assert "hunter2" not in output
