"""Reads a workflow's source, and that of the project's helpers it calls, for what breaks replay."""

import ast
import inspect
import linecache
import re
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import FunctionType
from typing import Any

from django.core import checks

from durableflows.checks import determinism_rules as rules
from durableflows.checks.determinism_reader import FunctionNode, Reader

SILENCER = re.compile(r"#\s*noqa:[^#]*\bdurableflows\b(?:\.(W\d+))?", re.IGNORECASE)
LIBRARIES = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]


def check_function(function: Callable[..., Any]) -> list[checks.CheckMessage]:
    """Warnings for a workflow's function. `# noqa: durableflows` silences a line."""
    workflow = inspect.unwrap(function)
    messages: list[checks.CheckMessage] = []
    functions = [workflow]
    for current in functions:
        if (node := _definition_of(current)) is None:
            continue
        reader = Reader(current)
        reader.read(node)
        path = current.__code__.co_filename
        via = "" if current is workflow else f" It is in {current.__qualname__}(), which the workflow calls."
        messages += [
            checks.Warning(
                f"{path}:{found.lineno}: {_spelling(found)} {rule.problem}.{via}",
                hint=rule.hint,
                obj=f"{workflow.__module__}.{workflow.__qualname__}",
                id=f"durableflows.{rule.id}",
            )
            for found, rule in sorted(reader.findings, key=lambda finding: finding[0].lineno)
            if not _is_silenced(path, found, rule)
        ]
        functions += [h for h in reader.helpers if h not in functions and _is_in_project(h, workflow)]
    return messages


def _spelling(node: ast.expr) -> str:
    text = f"{ast.unparse(node.func)}()" if isinstance(node, ast.Call) else ast.unparse(node)
    return text if len(text) <= 70 else f"{text[:67]}..."


def _is_silenced(path: str, node: ast.expr, rule: rules.Rule) -> bool:
    comments = (
        SILENCER.search(linecache.getline(path, line or 0)) for line in (node.lineno, node.end_lineno)
    )
    return any(comment and comment[1] in (None, rule.id) for comment in comments)


def _is_in_project(helper: Any, workflow: Any) -> bool:
    if type(helper) is not FunctionType:
        return False
    package = str(helper.__module__).partition(".")[0]
    if package == workflow.__module__.partition(".")[0]:
        return True
    path = Path(helper.__code__.co_filename)
    installed = "site-packages" in path.parts or any(map(path.is_relative_to, LIBRARIES))
    return package != "durableflows" and not installed


@lru_cache(maxsize=64)
def _definitions(source: str) -> dict[tuple[str, int], FunctionNode]:
    return {
        (node.name, min(part.lineno for part in (node, *node.decorator_list))): node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, FunctionNode)
    }


def _definition_of(function: Any) -> FunctionNode | None:
    """None for a function that has no source, as one made by exec()."""
    with suppress(AttributeError, SyntaxError):
        code = function.__code__
        source = "".join(linecache.getlines(code.co_filename, function.__globals__))
        return _definitions(source).get((code.co_name, code.co_firstlineno))
    return None
