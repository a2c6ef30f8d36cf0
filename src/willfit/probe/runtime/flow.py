"""Finds, in a program's syntax, what a value that it read from the card goes on to decide.

The value is followed through assignments within one function, and no further.
"""

from __future__ import annotations

import ast
import gc
import linecache
import re
import sys
import warnings
from functools import lru_cache
from typing import Iterable, Iterator, NamedTuple, Union

from .old_python import Modernize

Loop = Union[ast.For, ast.While]
Test = Union[ast.If, ast.While]

_ENDS_PROGRAM = re.compile(r"(^|\.)(exit|quit|_exit)$")
_COMPLAINS = re.compile(r"(^|\.)(warn|warning|warning_once|error)$")
_ONLY_TELLS = re.compile(r"^(print|len|str|int|float)$|\.(info|debug|write|format|item)$")
_READS = re.compile(r"\.(any|all|item|max|min|sum|mean|norm|equal|allclose)$|^torch\.")


class Exit(NamedTuple):
    """A way out of a loop that could also end in another way."""

    loop: range
    test_line: int
    line: int
    counters: tuple[str, ...]  # such as epochs without progress


class Decisions(NamedTuple):
    exits: list[Exit]
    waits: bool  # a loop has no other way to end


@lru_cache(maxsize=None)
def syntax_of(file: str) -> ast.Module:
    # So many new objects would set off collections, which are slow and may free tensors early.
    collects = gc.isenabled()
    gc.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse("".join(linecache.getlines(file)))
            return tree if sys.hexversion >= 0x03080000 else Modernize().visit(tree)
    except (SyntaxError, ValueError, RecursionError):
        return ast.parse("")
    finally:
        if collects:
            gc.enable()


class Source:
    def __init__(self, file: str) -> None:
        self._tree: ast.AST = syntax_of(file)
        self._functions = [
            node
            for node in ast.walk(self._tree)
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
        ]

    def statements_around(self, line: int) -> list[ast.stmt]:
        scope = [self._tree, *(node for node in self._functions if spans(node, line))][-1]
        return [node for node in ast.walk(scope) if isinstance(node, ast.stmt)]

    def truth_for_most_work(self, line: int) -> bool | None:
        """What a condition that is read on this line should be, if the line tests it."""
        for node in self.statements_around(line):
            if isinstance(node, (ast.If, ast.While, ast.Assert)) and spans(node.test, line):
                sign = _sign(node.test, line)
                lead = _worth(node.body) - _worth(node.orelse) if isinstance(node, ast.If) else 1
                return None if sign is None or not lead else sign == (lead > 0)
        return None

    def decisions(self, line: int) -> Decisions:
        """What the value that this line reads, or gets from a call, decides."""
        nodes = self.statements_around(line)
        loops = [n for n in nodes if isinstance(n, (ast.For, ast.While)) and spans(n, line)]
        start = min([line, *(loop.lineno for loop in loops)])
        taint = _Taint([node for node in nodes if (node.end_lineno or 0) >= start], line)
        tests = [node for node in taint.tests if isinstance(node, ast.If)]
        exits, waits = [], False
        for loop in loops:
            ways_out = list(_ways_out(loop.body, ()))
            decided = [(way, guards) for way, guards in ways_out if set(guards) & set(tests)]
            if _has_no_count(loop, taint) and len(decided) == len(ways_out):
                if decided or loop in taint.tests:
                    waits = True
                    tests += [node for node in ast.walk(loop) if isinstance(node, ast.If)]
                continue
            lines = range(loop.lineno, (loop.end_lineno or 0) + 1)
            for way, guards in decided:
                guard = [guard for guard in guards if guard in tests][-1]
                counters = taint.counters & _names(guard.test, ast.Load)
                exits.append(Exit(lines, guard.lineno, way.lineno, tuple(counters)))
        return Decisions(exits, waits)


source_of = lru_cache(maxsize=None)(Source)


class _Taint:
    def __init__(self, nodes: list[ast.stmt], line: int) -> None:
        self._line = line
        self._names: set[str] = set()
        self.counters: set[str] = set()
        known = -1
        while known < len(self._names):
            known = len(self._names)
            for node in nodes:
                self._follow(node)
        self.tests: list[Test] = [
            node
            for node in nodes
            if isinstance(node, (ast.If, ast.While)) and self.reaches(node.test)
        ]

    def reaches(self, expression: ast.expr) -> bool:
        return spans(expression, self._line) or bool(_names(expression, ast.Load) & self._names)

    def _follow(self, node: ast.stmt) -> None:
        if isinstance(node, (ast.Assign, ast.AugAssign)) and self.reaches(node.value):
            self._names |= _names(node, ast.Store)
        elif isinstance(node, ast.If) and self.reaches(node.test):
            self._names |= _names(node, ast.Store)
            for inner in ast.walk(node):
                if isinstance(inner, ast.AugAssign) and getattr(inner.value, "value", None) == 1:
                    self.counters.add(_dotted(inner.target))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            callee = _dotted(node.value.func)
            if any(map(self.reaches, node.value.args)):  # losses.append(loss), stopper(loss)
                self._names |= {callee, callee.rpartition(".")[0]} - {"self", ""}


def _has_no_count(loop: Loop, taint: _Taint) -> bool:
    if isinstance(loop, ast.For):
        return isinstance(loop.iter, ast.Call) and _dotted(loop.iter.func).endswith("count")
    return not any(
        isinstance(part, ast.Compare) and not taint.reaches(part) for part in ast.walk(loop.test)
    ) and not (isinstance(loop.test, ast.BoolOp) and _compares_twice(loop.test))


def _compares_twice(test: ast.BoolOp) -> bool:
    """`while error.item() > tolerance and step < limit` is one line, and only part is read."""
    comparisons = [part for part in test.values if isinstance(part, ast.Compare)]
    plain = [part for part in comparisons if not _callees([part])]
    return isinstance(test.op, ast.And) and bool(plain) and len(test.values) > 1


def _ways_out(
    body: list[ast.stmt], guards: tuple[ast.If, ...], nested: bool = False
) -> Iterator[tuple[ast.stmt, tuple[ast.If, ...]]]:
    for node in body:
        breaks = isinstance(node, ast.Break) and not nested
        if breaks or isinstance(node, ast.Return) or _ends_program(node):
            yield node, guards
        elif not isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            inner = (*guards, node) if isinstance(node, ast.If) else guards
            for part in "body", "orelse", "finalbody":
                in_loop = nested or isinstance(node, (ast.For, ast.While))
                yield from _ways_out(getattr(node, part, []), inner, in_loop)


def _ends_program(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and any(map(_ENDS_PROGRAM.search, _callees([node])))


def _worth(branch: list[ast.stmt]) -> int:
    callees = _callees(branch)
    if any(isinstance(node, ast.Raise) for node in branch) or any(map(_COMPLAINS.search, callees)):
        return -2
    works = any(not _ONLY_TELLS.search(name) for name in callees)
    if any(isinstance(node, (ast.Break, ast.Continue)) or _ends_program(node) for node in branch):
        return -1
    if any(isinstance(node, ast.Return) for node in branch):
        return 0 if works else -1
    computes = any(not _ONLY_TELLS.search(name) and name != "torch.tensor" for name in callees)
    assigns = any(isinstance(node, (ast.Assign, ast.AugAssign)) for node in branch)
    return int(works or assigns) + computes


def _sign(test: ast.expr, line: int) -> bool | None:
    """Whether the test is true when what is read is. None if that cannot be told."""
    operands = [(part, sign) for part, sign in _operands(test, True) if spans(part, line)]
    reading = [pair for pair in operands if any(map(_READS.search, _callees([pair[0]])))]
    signs = {None if _is_after_read(part) else sign for part, sign in reading or operands}
    return signs.pop() if len(signs) == 1 else None


def _is_after_read(operand: ast.expr) -> bool:
    """In `x.item() == 0` it is not the comparison that is read."""
    return isinstance(operand, ast.Compare) and any(
        name.endswith((".item", "bool")) for name in _callees([operand])
    )


def _operands(test: ast.expr, sign: bool) -> Iterator[tuple[ast.expr, bool]]:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _operands(test.operand, not sign)
    elif isinstance(test, ast.BoolOp):
        for value in test.values:
            yield from _operands(value, sign)
    else:
        yield test, sign


def _callees(nodes: Iterable[ast.AST]) -> list[str]:
    return [_dotted(n.func) for top in nodes for n in ast.walk(top) if isinstance(n, ast.Call)]


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "()"


def name_of(node: object) -> str:
    """Of a variable, or of an attribute without its owner. Empty for anything else."""
    return str(getattr(node, "id", getattr(node, "attr", "")))


def spans(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def _names(node: ast.AST, context: type) -> set[str]:
    names = set()
    for part in ast.walk(node):
        if isinstance(part, (ast.Name, ast.Attribute)) and isinstance(part.ctx, context):
            names.add(_dotted(part))
        elif isinstance(part, ast.Subscript) and isinstance(part.ctx, context):
            names.add(_dotted(part.value))
    return {name for name in names if "()" not in name}
