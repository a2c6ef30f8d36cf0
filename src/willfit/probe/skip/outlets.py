"""How the outcome of a test leaves its function: as the result, or as a flag for others to read."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import Any, Iterator, NamedTuple

from ..flow import source_of, spans
from .formulas import name_called
from .paths import last_name, path_of


class Outlets(NamedTuple):
    returns: bool
    flags: frozenset[Any]  # by last name, since a reader calls their owner something else


@lru_cache(maxsize=None)
def outlets_of(file: str, line: int, is_given: bool) -> Outlets:
    """Of the test on this line or, if `is_given`, of the outcome that it gets from elsewhere.

    Only truths and constants are followed. A tensor or a count that the test affects would lead
    everywhere.
    """
    source = source_of(file)
    nodes, tests = source.statements_around(line), source.decisions(line).tests
    branches = [node for node in nodes if isinstance(node, ast.If) and node.lineno in tests]
    decided = {inner for branch in branches for inner in ast.walk(branch)}
    held: set[Any] = set()

    def is_outcome(value: Any, statement: ast.stmt) -> bool:
        return any(
            (statement in decided and _is_truth_or_constant(part))
            or (spans(part, line) and (is_given or isinstance(part, ast.Compare)))
            or path_of(part) in held
            for part in _operands(value)
        )

    known = -1
    while known < len(held):
        known = len(held)
        for node in nodes:
            if isinstance(node, (ast.Assign, ast.AnnAssign)) and is_outcome(node.value, node):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                held.update(filter(None, map(path_of, targets)))
    shared = {name for n in nodes if isinstance(n, (ast.Global, ast.Nonlocal)) for name in n.names}
    return Outlets(
        any(isinstance(node, ast.Return) and is_outcome(node.value, node) for node in nodes),
        frozenset(last_name(path) for path in held if path.steps or path.root in shared),
    )


def _is_truth_or_constant(node: ast.expr) -> bool:
    name = getattr(node, "id", getattr(node, "attr", ""))
    is_named_constant = len(name) > 1 and name.isupper()  # Mode.EVAL, but not batch.T
    return is_named_constant or isinstance(node, (ast.Constant, ast.Compare))


def _operands(node: Any) -> Iterator[ast.expr]:
    if isinstance(node, ast.BoolOp):
        parts = node.values
    elif isinstance(node, ast.UnaryOp):
        parts = [node.operand]
    elif name_called(node) == "bool":
        parts = node.args
    else:
        yield from [node] if node is not None else ()
        return
    for part in parts:
        yield from _operands(part)
