"""What each statement of a file tests, counts and loops over."""

from __future__ import annotations

import ast
import linecache
import sys
from functools import lru_cache
from typing import Any, Iterator

from ..callers import package_of
from ..flow import syntax_of
from ..old_python import cached_property
from .clocks import CLOCKS, rounds_the_time
from .formulas import Formula, counts_tested, formulas_in, name_called
from .paths import LENGTH, Path, last_name, path_of
from .switches import switches_in
from .triggers import Trigger, trigger_in

_CLOCK_OR_CHANCE = {*CLOCKS, "random", "rand", "randint", "uniform"}
_FORESEEABLE = """
    len int float round abs floor ceil min max size dim numel type get lower
    device_count get_rank get_world_size
"""
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


class Statement:
    """For a compound statement, its header alone."""

    def __init__(self, node: Any, loops: tuple[Statement, ...], file: str, is_own: bool) -> None:
        self._node, self._is_own = node, is_own
        self.file, self.line = file, node.lineno
        self.loops = loops  # those in whose body it lies, outermost first
        self.is_for, self.is_return = isinstance(node, ast.For), isinstance(node, ast.Return)
        self._expressions = [
            part
            for name, value in ast.iter_fields(node)
            if name not in _BLOCKS
            for part in (value if isinstance(value, list) else [value])
            if isinstance(part, ast.expr)
        ]
        last = max([self.line, *(part.end_lineno or 0 for part in self._expressions)])
        self.lines = range(self.line, last + 1)
        self.opens_body = self.has_run = False

    def is_revisited_from(self, last: Statement | None) -> bool:
        """A `with` is met again as it ends, and an inner loop as it goes round."""
        is_inside = last is not None and self.line < last.line <= self._node.end_lineno
        return is_inside and (self.loops[-1].is_for or sys.hexversion >= 0x030A0000)

    @cached_property
    def formulas(self) -> list[Formula]:
        is_progress_bar = package_of(self.file) == "tqdm"  # followed for its iterator alone
        if is_progress_bar or isinstance(self._node, (ast.Assert, ast.FunctionDef, ast.ClassDef)):
            return []
        found = [each for part in self._expressions for each in formulas_in(part, self._is_own)]
        if self._is_own and isinstance(self._node, (ast.If, ast.While)):
            found += counts_tested(self._node.test)
        return found

    @cached_property
    def counted(self) -> list[Path]:
        node, paths = self._node, []
        if isinstance(node, ast.AugAssign):
            paths = [path_of(node.target)]
        elif isinstance(node, ast.Assign):
            sums = [part for part in getattr(node.value, "elts", [node.value]) if _is_sum(part)]
            used = [path_of(part) for top in sums for part in ast.walk(top)]
            targets = map(path_of, getattr(node.targets[0], "elts", node.targets))
            paths = [target for target in targets if target in used]
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            method = node.value.func
            if isinstance(method, ast.Attribute) and method.attr in ("append", "extend"):
                owner = path_of(method.value)
                paths = [owner and Path(owner.root, (*owner.steps, LENGTH))]
            elif isinstance(method, ast.Attribute) and method.attr == "add_":
                adds_one = [getattr(each, "value", None) for each in node.value.args] == [1]
                paths = [path_of(method.value)] * adds_one
        return [path for path in paths if path]

    @cached_property
    def doubt(self) -> str:
        """Why its test cannot be foreseen: it asks the "clock" or chance, or makes a "call"."""
        parts = [part for top in self._expressions if self._is_own for part in ast.walk(top)]
        # An event is how a timer's thread tells the loop.
        if any(_polls_an_event(part) or rounds_the_time(part, self.file) for part in parts):
            return "clock"
        tests = [part for part in parts if isinstance(part, ast.Compare)]
        calls = {name_called(n) for top in tests for n in ast.walk(top) if isinstance(n, ast.Call)}
        if calls <= set(_FORESEEABLE.split()):
            return ""
        return "clock" if calls & _CLOCK_OR_CHANCE else "call"

    @cached_property
    def names_read(self) -> frozenset[Any]:
        """The last name of each variable, attribute or entry."""
        parts = [part for top in self._expressions for part in ast.walk(top)]
        read = [part for part in parts if isinstance(getattr(part, "ctx", None), ast.Load)]
        return frozenset(last_name(path) for path in map(path_of, read) if path)

    @cached_property
    def trigger(self) -> Trigger | None:
        return trigger_in(self._node) if self.doubt == "clock" else None

    @cached_property
    def switches(self) -> list[Path]:
        return switches_in(self._node, self.file)

    def text_of(self, node: Any) -> str:
        lines = [text.encode() for text in linecache.getlines(self.file)]
        lines = lines[node.lineno - 1 : node.end_lineno]
        lines[-1] = lines[-1][: node.end_col_offset]
        lines[0] = lines[0][node.col_offset :]
        return " ".join(b" ".join(lines).decode(errors="replace").split())


def _is_sum(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Sub, ast.Mod))


@lru_cache(maxsize=None)
def statements_of(file: str, is_own: bool) -> dict[int, Statement]:
    """By line. Where several share a line, the first."""
    table: dict[int, Statement] = {}
    for statement in _walk(syntax_of(file).body, (), file, is_own):
        for line in statement.lines:
            table.setdefault(line, statement)
    return table


def _walk(
    body: list[Any], loops: tuple[Statement, ...], file: str, is_own: bool
) -> Iterator[Statement]:
    for node in body:
        inner = loops
        if isinstance(node, ast.stmt):
            statement = Statement(node, loops, file, is_own)
            yield statement
            if isinstance(node, (ast.For, ast.While)):
                inner = (*loops, statement)
            elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                inner = ()
        for block in _BLOCKS:
            parts = getattr(node, block, [])
            found = _walk(parts, inner if block == "body" else loops, file, is_own)
            for index, part in enumerate(found):
                part.opens_body |= not index and block == "body" and len(inner) > len(loops)
                yield part


def _polls_an_event(node: ast.AST) -> bool:
    """A `wait` with no timeout blocks until the event comes, and so misses nothing."""
    name = name_called(node)
    has_timeout = isinstance(node, ast.Call) and bool(node.args or node.keywords)
    return name == "is_set" or (name == "wait" and has_timeout)
