"""Expressions such as `self.state["step"]`, which can be read and set without running much code."""

from __future__ import annotations

import ast
from functools import lru_cache
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

from ...runtime.flow import name_of

MISSING: Any = object()
LENGTH = "len", ""
RESULT = "<results>"  # the root of a path that stands for a call
_PLAIN = (int, float, str, list, tuple, dict, type(None), ModuleType)
_ARITHMETIC = ("int", "round", "ceil", "floor", "min", "max", "abs")
_OPERATIONS = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.IfExp)


class Path(NamedTuple):
    root: str
    steps: tuple[tuple[str, Any], ...]  # ("attribute", name), ("item", key) or LENGTH


def path_of(node: ast.AST) -> Path | None:
    if isinstance(node, ast.Name):
        return Path(node.id, ())
    step: tuple[str, Any]
    if isinstance(node, ast.Attribute):
        inner, step = node.value, ("attribute", node.attr)
    elif isinstance(node, ast.Subscript) and isinstance(index_of(node), ast.Constant):
        inner, step = node.value, ("item", index_of(node).value)
    elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "len" and node.args:
        inner, step = node.args[0], LENGTH
    elif isinstance(node, ast.Call) and _is_plain_get(node):
        inner, step = getattr(node.func, "value", node), ("item", getattr(node.args[0], "value", 0))
    else:
        return None
    path = path_of(inner)
    return path and Path(path.root, (*path.steps, step))


def period_of(node: ast.AST) -> Path | None:
    """In `count % function()`, a stand-in for what that function last gave."""
    is_remainder = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)
    call: Any = getattr(node, "right", None)
    if not (is_remainder and isinstance(call, ast.Call)) or path_of(call):
        return None
    name = name_called(call)
    return None if name in (*_ARITHMETIC, "float") else Path(RESULT, (("item", name),))


def _is_plain_get(node: ast.Call) -> bool:
    is_get = isinstance(node.func, ast.Attribute) and node.func.attr == "get" and node.args
    return bool(is_get) and isinstance(getattr(node.args[0], "value", None), str)


def name_called(node: ast.AST) -> str:
    return name_of(getattr(node, "func", None))


def index_of(node: ast.Subscript) -> Any:
    index: Any = node.slice
    return index.value if type(index).__name__ == "Index" else index  # Python 3.8


def follow(value: Any, steps: tuple[tuple[str, Any], ...]) -> Any:
    try:
        for kind, key in steps:
            if value is MISSING:
                break
            if kind == "attribute":
                value = getattr(value, key)
            elif kind == "len":
                value = len(value)
            elif isinstance(value, dict):
                value = value.get(key, MISSING)
            else:
                value = value[key] if isinstance(value, (list, tuple)) else MISSING
    except Exception:  # such as what a short circuit would have kept from running
        return MISSING
    return value


def attribute(value: Any, name: str) -> Any:
    """None if it has none. An object of the script's may raise anything when it is asked."""
    found = follow(value, (("attribute", name),))
    return None if found is MISSING else found


def value_in(frame: FrameType, names: Any, path: Path) -> Any:
    """`names` are the frame's own variables."""
    for scope in names, frame.f_globals, frame.f_builtins:
        if path.root in scope:
            return follow(scope[path.root], path.steps)
    return MISSING


def evaluate(node: Any, frame: FrameType, names: Any) -> Any:
    """MISSING unless it is a path, or arithmetic on numbers, which can have no effects."""
    path = path_of(node)
    if path:
        return value_in(frame, names, path)
    plan = _plan_for(node)
    if plan is None:
        return MISSING
    values = [value_in(frame, names, path) for path in plan[1]]
    if not all(isinstance(value, _PLAIN) or number(value) is not None for value in values):
        return MISSING
    try:
        return eval(plan[0], frame.f_globals, names)
    except Exception:
        return MISSING


@lru_cache(maxsize=None)
def _plan_for(node: Any) -> tuple[CodeType, list[Path]] | None:
    pending, paths = [node], []
    while pending:
        part = pending.pop()
        path = path_of(part)
        if path:
            paths.append(path)
        elif isinstance(part, ast.Call) and name_called(part) in _ARITHMETIC and not part.keywords:
            pending += [*part.args, *filter(None, [getattr(part.func, "value", None)])]
        elif isinstance(part, _OPERATIONS) or not isinstance(part, ast.expr):
            pending += ast.iter_child_nodes(part)
        else:
            return None
    if not isinstance(node, ast.expr) or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
        return None
    return compile(ast.Expression(node), "<willfit>", "eval"), paths


def number(value: Any) -> float | None:
    kind = type(value)
    if kind is int or kind is float:
        return value if abs(value) < 1e300 else None
    if kind.__module__ == "numpy" and kind.__name__.startswith(("int", "uint", "float")):
        return number(value.item())
    return None
