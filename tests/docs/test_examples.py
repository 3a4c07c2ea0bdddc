"""Runs the manual. A page's `python` blocks are one module, and its `py` blocks are fragments."""

import ast
import inspect
import re
import sys
import textwrap
import types
from importlib import import_module
from pathlib import Path

import django
import pytest

from durableflows import registry
from tests.docs import shop
from tests.docs.shop import models
from tests.tasks.settings import TASKS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


def source_of(page):
    return "\n".join(textwrap.dedent(block) for block in blocks(page, "python"))


def page_id(page):
    return str(page.relative_to(ROOT))


def examples():
    for page in filter(Path.exists, PAGES):
        if source := source_of(page):
            for test in re.findall(r"^def (test_\w+)", source, re.MULTILINE) or [None]:
                yield pytest.param(page, test, id=f"{page_id(page)}:{test or 'import'}")


@pytest.fixture
def load(monkeypatch, settings, tmp_path):
    """Imports a page as shop/workflows.py, with a registry that forgets it afterwards."""
    others = {name: each for name, each in registry.definitions().items() if not name.startswith("shop.")}
    monkeypatch.setattr(registry, "_definitions", others)
    monkeypatch.setattr(registry, "default_name", lambda function: f"shop.{function.__name__}")
    monkeypatch.setitem(sys.modules, "shop", shop)
    monkeypatch.setitem(sys.modules, "shop.models", models)
    settings.TASKS = TASKS
    if django.VERSION < (6, 0):
        monkeypatch.setitem(sys.modules, "django.tasks", import_module("django_tasks"))

    def load(page):
        file = tmp_path / "workflows.py"
        file.write_text(source_of(page))
        module = types.ModuleType("tests.docs.shop.workflows")
        module.__file__ = str(file)
        for name in (module.__name__, "shop.workflows"):
            monkeypatch.setitem(sys.modules, name, module)
        exec(compile(file.read_text(), file, "exec"), vars(module))
        return module

    return load


@pytest.mark.parametrize(("page", "test"), list(examples()))
def test_example(request, db, load, page, test):
    module = load(page)
    if test is None:
        assert any(not name.startswith("_") for name in vars(module))
    else:
        function = getattr(module, test)
        function(**{name: request.getfixturevalue(name) for name in inspect.signature(function).parameters})


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not anchor or not target.exists():
        return target.exists()
    headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_fragments_parse_and_links_lead_somewhere(page):
    for fragment in blocks(page, "py"):
        ast.parse(textwrap.dedent(fragment))
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    assert [
        link for link in re.findall(r"\]\((?!https?:)([^)]+)", prose) if not leads_somewhere(page, link)
    ] == []
