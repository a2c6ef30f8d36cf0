"""Expressions whose outcome may change as a loop goes on, evaluated for many iterations at once."""

from __future__ import annotations

import ast
import operator
from functools import reduce
from typing import Any, Callable, Dict, Iterator

from ..dataflow.paths import Path, name_called, path_of, period_of
from .arrays import floats, floor_divide, library, remainder

Values = Dict[Path, Any]
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: floor_divide,
    ast.Mod: remainder,
    ast.Pow: operator.pow,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS = {
    "int": "trunc",
    "float": "positive",
    "round": "round",
    "abs": "abs",
    "floor": "floor",
    "ceil": "ceil",
    "min": "minimum",
    "max": "maximum",
}
_MEMBERS_TRIED = 64


class UnknownError(Exception):
    """Part of the expression is no number, or one that cannot be predicted."""


class Formula:
    def __init__(self, node: ast.expr, outcome: Callable[[Any, Values], Any]) -> None:
        self.node, self._outcome = node, outcome
        self.paths = list(dict.fromkeys(_paths_in(node)))

    def outcome(self, values: Values) -> Any:
        """Numbers are arrays of floats, and collections tuples."""
        return floats(self._outcome(self.node, values))

    def tests(self) -> Iterator[ast.expr]:
        """The comparisons that it is made of."""
        return _tests_in(self.node) if self._outcome is _truth else iter(())


def _tests_in(node: Any) -> Iterator[ast.expr]:
    if not isinstance(node, (ast.BoolOp, ast.UnaryOp)):
        yield node
    else:
        for part in filter(_is_test, ast.iter_child_nodes(node)):
            yield from _tests_in(part)


def formulas_in(node: ast.AST) -> Iterator[Formula]:
    if isinstance(node, (ast.Lambda, ast.GeneratorExp, ast.ListComp, ast.DictComp, ast.JoinedStr)):
        return
    is_test = isinstance(node, ast.expr) and _is_test(node)
    if is_test and isinstance(node, ast.expr) and any(_paths_in(node)):
        yield Formula(node, _truth)
    for part in _other_operands(node) if is_test else ast.iter_child_nodes(node):
        yield from formulas_in(part)
    # Among several members, each is a regime of its own.
    for part in ast.walk(node) if is_test else ():
        if isinstance(part, ast.Compare) and _is_test(part) and _is_membership(part):
            yield Formula(part, _member)


def counts_tested(test: ast.expr) -> Iterator[Formula]:
    """Such as `if steps_left:`."""
    if path_of(test):
        yield Formula(test, _truth)
    elif isinstance(test, (ast.BoolOp, ast.UnaryOp)):
        for part in ast.iter_child_nodes(test):
            yield from counts_tested(part) if isinstance(part, ast.expr) else ()


def _other_operands(node: Any) -> Iterator[ast.AST]:
    for part in getattr(node, "values", [getattr(node, "operand", None)]):
        if part is not None:
            yield from _other_operands(part) if _is_test(part) else [part]


def _is_membership(node: ast.Compare) -> bool:
    return isinstance(node.ops[0], (ast.In, ast.NotIn))


def _is_test(node: ast.AST) -> bool:
    if isinstance(node, ast.BoolOp):
        return any(map(_is_test, node.values))
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not) and _is_test(node.operand)
    if isinstance(node, ast.Compare):
        if _is_membership(node):
            group = node.comparators[0]
            is_plain = path_of(group) or all(map(_is_arithmetic, getattr(group, "elts", [node])))
            return _is_arithmetic(node.left) and bool(is_plain)
        known = all(type(op) in _OPERATORS for op in node.ops)
        return known and all(map(_is_arithmetic, [node.left, *node.comparators]))
    return isinstance(getattr(node, "op", None), ast.Mod) and _is_arithmetic(node)


def _is_arithmetic(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant):
        return type(node.value) in (int, float)
    if isinstance(node, ast.BinOp):
        parts = [node.left] if period_of(node) else [node.left, node.right]
        return type(node.op) in _OPERATORS and all(map(_is_arithmetic, parts))
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.USub) and _is_arithmetic(node.operand)
    if isinstance(node, ast.Call) and name_called(node) in _FUNCTIONS:
        return bool(node.args) and all(map(_is_arithmetic, node.args))
    return path_of(node) is not None


def _paths_in(node: ast.AST) -> Iterator[Path]:
    path, period = path_of(node), period_of(node)
    if path:
        yield path
    elif period and isinstance(node, ast.BinOp):
        yield from (*_paths_in(node.left), period)
    elif isinstance(node, ast.BoolOp):
        for part in filter(_is_test, node.values):
            yield from _paths_in(part)
    else:
        for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
            yield from _paths_in(child)


def _known(path: Path, values: Values) -> Any:
    if isinstance(values.get(path, ()), tuple):
        raise UnknownError
    return values[path]


def _number(node: Any, values: Values) -> Any:
    path, period = path_of(node), period_of(node)
    if path:
        return _known(path, values)
    if period:
        return remainder(_number(node.left, values), _known(period, values))
    if isinstance(node, ast.Constant):
        return floats(node.value)
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_number(node.left, values), _number(node.right, values))
    if isinstance(node, ast.UnaryOp):
        return -_number(node.operand, values)
    name, operands = _FUNCTIONS[name_called(node)], [_number(part, values) for part in node.args]
    if (len(operands) > 1) != (name in ("minimum", "maximum")):
        raise UnknownError
    function = getattr(library(), name)
    return reduce(function, operands) if operands[1:] else function(operands[0])


def _truth(node: Any, values: Values) -> Any:
    """An operand that cannot be known is taken not to decide, so no regime hides behind it."""
    if isinstance(node, ast.BoolOp):
        parts = []
        for part in filter(_is_test, node.values):
            try:
                parts.append(_truth(part, values))
            except UnknownError:
                continue
        if not parts:
            raise UnknownError
        return reduce(operator.and_ if isinstance(node.op, ast.And) else operator.or_, parts)
    if isinstance(node, ast.UnaryOp):
        return ~_truth(node.operand, values)
    if not isinstance(node, ast.Compare):
        return _number(node, values) != 0
    if _is_membership(node):
        return (_member(node, values) > 0) == isinstance(node.ops[0], ast.In)
    sides = [_number(part, values) for part in (node.left, *node.comparators)]
    pairs = zip(node.ops, sides, sides[1:])
    return reduce(operator.and_, (_OPERATORS[type(op)](left, right) for op, left, right in pairs))


def _member(node: Any, values: Values) -> Any:
    group, value = node.comparators[0], _number(node.left, values)
    path = path_of(group)
    members = values.get(path) if path else tuple(_number(part, values) for part in group.elts)
    if not isinstance(members, tuple):
        raise UnknownError
    if not members:
        return value * 0
    if not path:
        return sum((value == member) * (index + 1) for index, member in enumerate(members))
    ordered = floats(sorted(members))
    place = library().searchsorted(ordered, value).clip(max=len(members) - 1)
    return (ordered[place] == value) * (place.clip(max=_MEMBERS_TRIED) + 1)
