"""Finds where the time is rounded, as to whole hours. The result would pass for a constant."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import AbstractSet, Any

from ..flow import syntax_of
from .formulas import name_called
from .paths import last_name, path_of

CLOCKS = {"time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "now", "utcnow", "today"}
_ROUNDINGS = {"int", "round", "floor", "ceil", "divmod"}
_UNITS = {"day", "days", "hour", "minute", "seconds"}


def rounds_the_time(node: ast.AST, file: str) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv):
        rounded = [node.left]
    elif isinstance(node, ast.Attribute) and node.attr in _UNITS:
        rounded = [node.value]
    elif isinstance(node, ast.Call) and name_called(node) in _ROUNDINGS:
        rounded = node.args[:1]
    else:
        return False
    return any(_is_time(part, _names_of_times(file)) for part in rounded)


@lru_cache(maxsize=None)
def _names_of_times(file: str) -> AbstractSet[Any]:
    assignments = [node for node in ast.walk(syntax_of(file)) if isinstance(node, ast.Assign)]
    names: set[Any] = set()
    known = -1
    while known < len(names):
        known = len(names)
        for node in assignments:
            if _is_time(node.value, names):
                names.update(last_name(path) for path in map(path_of, node.targets) if path)
    return names


def _is_time(node: ast.expr, names: AbstractSet[Any]) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_time(node.left, names) or _is_time(node.right, names)
    if isinstance(node, ast.Call):
        return name_called(node) in (*CLOCKS, "total_seconds")
    path = path_of(node)
    return path is not None and last_name(path) in names
