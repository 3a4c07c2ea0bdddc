"""Finds what breaks replay in one function's syntax tree."""

import ast
import builtins
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib.util import resolve_name
from pathlib import PurePath
from types import FunctionType
from typing import Any

from django.db.models import Model, QuerySet

from durableflows.checks import determinism_rules as rules
from durableflows.checks.determinism_symbols import (
    A_SET,
    MISSING,
    UNKNOWN,
    Symbol,
    annotated,
    attribute_of,
    imported,
    result_of,
    symbol_of,
)
from durableflows.codec import ModelReference
from durableflows.codec.annotations import annotations_of
from durableflows.exceptions import UsageError
from durableflows.registry import Definition

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

KEEP_ORDER = {f"builtins.{name}" for name in ("list", "tuple", "enumerate", "zip", "iter", "map", "filter")}
IGNORE_ORDER = {
    f"builtins.{n}" for n in ("sorted", "set", "frozenset", "sum", "min", "max", "any", "all", "len")
}
CACHED_FUNCTION: type = type(lru_cache(len))
SET_METHODS = {"union", "intersection", "difference", "symmetric_difference", "copy"}


class Reader(ast.NodeVisitor):
    """Goes through a function in order. Visiting an expression gives its Symbol, or None."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self.findings: list[tuple[ast.expr, rules.Rule]] = []
        self.helpers: dict[Any, None] = {}
        self.durable_calls = 0
        self.unordered: set[ast.AST] = set()  # expressions whose consumer does not mind their order
        code = function.__code__
        self.scope = dict.fromkeys(code.co_varnames + code.co_cellvars, UNKNOWN)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):
                self.scope[name] = symbol_of(cell.cell_contents)

    def read(self, node: FunctionNode) -> None:
        for name, annotation in annotations_of(self.function).items():
            if name not in [part.arg for part in (node.args.vararg, node.args.kwarg) if part]:
                self.scope[name] = annotated(annotation, self.function)
        for statement in node.body:
            self.visit(statement)

    def symbol(self, node: ast.AST) -> Symbol:
        return self.visit(node) or UNKNOWN

    @contextmanager
    def inner_scope(self) -> Iterator[None]:
        outer = dict(self.scope)
        yield
        self.scope = outer

    def visit_Name(self, node: ast.Name) -> Symbol:
        if isinstance(node.ctx, ast.Store):
            self.scope[node.id] = UNKNOWN
        if node.id in self.scope:
            return self.scope[node.id]
        value = self.function.__globals__.get(node.id, vars(builtins).get(node.id, MISSING))
        return UNKNOWN if value is MISSING else symbol_of(value)

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            top = alias.name.partition(".")[0]
            self.scope[alias.asname or top] = imported(alias.name if alias.asname else top)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        with suppress(ImportError):
            module = resolve_name(
                "." * node.level + (node.module or ""), self.function.__globals__.get("__package__")
            )
            for alias in node.names:
                self.scope[alias.asname or alias.name] = attribute_of(imported(module), alias.name)

    def bind(self, target: ast.expr, symbol: Symbol) -> Symbol:
        self.visit(target)
        if isinstance(target, ast.Name):
            self.scope[target.id] = symbol
        return symbol

    def visit_Assign(self, node: ast.Assign) -> None:
        symbol = self.symbol(node.value)
        for target in node.targets:
            self.bind(target, symbol)

    def visit_AnnAssign(self, node: ast.AnnAssign | ast.NamedExpr) -> Symbol:
        return self.bind(node.target, self.symbol(node.value) if node.value else UNKNOWN)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Symbol:
        return self.visit_AnnAssign(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self.visit(node.value)
        if not isinstance(node.target, ast.Name):
            self.visit(node.target)

    def visit_withitem(self, node: ast.withitem) -> None:
        symbol = self.symbol(node.context_expr)
        if node.optional_vars:
            self.bind(node.optional_vars, symbol)

    def visit_arg(self, node: ast.arg) -> None:
        self.scope[node.arg] = UNKNOWN

    def visit_Lambda(self, node: ast.Lambda | FunctionNode) -> None:
        with self.inner_scope():
            self.generic_visit(node)

    def visit_FunctionDef(self, node: FunctionNode) -> None:
        """A nested function is workflow code too, unless it is declared as a step."""
        self.scope[node.name] = UNKNOWN
        decorators = [part.func if isinstance(part, ast.Call) else part for part in node.decorator_list]
        if not any(name.startswith("durableflows.") for d in decorators for name in self.symbol(d).names):
            self.visit_Lambda(node)

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> None:
        self.visit_FunctionDef(node)

    def visit_Attribute(self, node: ast.Attribute) -> Symbol:
        parent = self.symbol(node.value)
        if parent.is_query:
            return Symbol(kind=parent.kind)
        if (
            parent.is_a(Model)
            and not parent.is_reference
            and node.attr in ("save", "delete", "refresh_from_db")
        ):
            return Symbol(kind=QuerySet)
        if parent.is_reference and not node.attr.startswith("_"):
            if not _reference_has(parent.kind, node.attr):
                self.findings.append((node, rules.FIELD))
            return UNKNOWN
        if parent.is_set and node.attr in SET_METHODS:
            return symbol_of(set)
        if parent.is_set and node.attr == "pop":
            self.findings.append((node.value, rules.SET_ORDER))
        return attribute_of(parent, node.attr)

    def visit_Call(self, node: ast.Call) -> Symbol:
        callee = self.symbol(node.func)
        method = node.func.attr if isinstance(node.func, ast.Attribute) else ""
        keeps_order = bool(callee.names & KEEP_ORDER) or method in ("join", "map", "extend", "start_many")
        if callee.names & IGNORE_ORDER or (keeps_order and node in self.unordered):
            self.unordered.update(node.args)
        for argument in node.args:
            if self.symbol(argument).is_set and keeps_order and argument not in self.unordered:
                self.findings.append((argument, rules.SET_ORDER))
        for keyword in node.keywords:
            self.visit(keyword.value)
        rule = (
            rules.DATABASE
            if callee.is_query
            else rules.rule_for_call(callee.names, bool(node.args or node.keywords))
        )
        if rule:
            self.findings.append((node, rule))
            return UNKNOWN
        if callee.is_a(Definition) or (
            method == "start" and any(n.startswith("durableflows.") for n in callee.names)
        ):
            self.durable_calls += 1
        elif callee.is_a(FunctionType, CACHED_FUNCTION) and callee.value is not MISSING:
            self.helpers[inspect.unwrap(callee.value)] = None
        return result_of(callee)

    def visit_Set(self, node: ast.Set) -> Symbol:
        self.generic_visit(node)
        return A_SET

    def visit_BinOp(self, node: ast.BinOp) -> Symbol:
        left, right = self.symbol(node.left), self.symbol(node.right)
        if left.is_set or right.is_set:
            return A_SET if isinstance(node.op, ast.BitOr | ast.BitAnd | ast.BitXor | ast.Sub) else UNKNOWN
        return left if left.is_a(PurePath) else UNKNOWN

    def visit_For(self, node: ast.For) -> None:
        source = self.symbol(node.iter)
        if source.is_set or source.is_query:
            self.findings.append((node.iter, rules.SET_ORDER if source.is_set else rules.DATABASE))
        for part in (node.target, *node.body, *node.orelse):
            self.visit(part)

    def comprehension(self, node: Comprehension) -> Symbol:
        sets, calls_before = [], None
        with self.inner_scope():
            for loop in node.generators:
                if self.symbol(loop.iter).is_set:
                    sets.append(loop.iter)
                calls_before = self.durable_calls if calls_before is None else calls_before
                for part in (loop.target, *loop.ifs):
                    self.visit(part)
            for part in (node.key, node.value) if isinstance(node, ast.DictComp) else (node.elt,):
                self.visit(part)
        unordered = node in self.unordered or isinstance(node, ast.SetComp)
        if not unordered or self.durable_calls != calls_before:
            self.findings += [(found, rules.SET_ORDER) for found in sets]
        return A_SET if isinstance(node, ast.SetComp) else UNKNOWN

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = comprehension  # noqa: N815


def _reference_has(model: Any, name: str) -> bool:
    if getattr(model, "_meta", None) is None or model._meta.abstract:
        return True  # which model it will be is not known
    with suppress(UsageError):
        getattr(ModelReference(model, (None,) * len(model._meta.pk_fields)), name)
        return True
    return False
