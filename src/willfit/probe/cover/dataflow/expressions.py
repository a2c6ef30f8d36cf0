"""Turns the expressions of one statement into terms, with a look at the values in its frame."""

from __future__ import annotations

import argparse
import ast
from collections import deque
from functools import partial
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from ...runtime.callers import FRAMEWORKS
from . import callees
from .callees import MODEL, OWN, UNKNOWN, is_array, package
from .paths import MISSING, attribute, evaluate, index_of, name_called, path_of
from .sizes import Lookup, Size
from .syntax import Statement, statements_of
from .terms import (
    ALL,
    CLOCK,
    DATA,
    OPAQUE,
    OUTSIDE,
    PRESENCE,
    SELECTED,
    STRUCTURE,
    VALUE,
    Term,
    holder,
)

if TYPE_CHECKING:
    from .graph import Dataflow, StatementFacts

_CONTAINERS = (list, tuple, dict, set, deque)
_NEVER_NONE = (ast.BinOp, ast.Compare, ast.JoinedStr, ast.ListComp, ast.DictComp)
_CHANGES = "append extend add insert pop popleft remove discard update clear setdefault rotate"
_SELECTIONS = ("where", "nonzero", "argwhere", "flatnonzero", "compress", "extract", "filter")
_READS = ("item", "tolist", "cpu", "to", "numpy", "equal", "allclose")
_ROUNDINGS = ("int", "round", "ceil", "floor")
_ASKS_FILES = ("exists", "is_file", "is_dir", "stat", "glob", "iterdir", "read_text", "open")


class CallTerms(NamedTuple):
    """Of a function that may be the script's own."""

    name: str
    given: list[Term]
    named: dict[str, Term]
    spread: list[tuple[Term, Term]]  # each `**`: less what was stored in it by name, and whole


class Expressions:
    def __init__(self, dataflow: Dataflow, facts: StatementFacts, frame: FrameType, names: Any):
        self._dataflow, self._facts, self.frame, self._names = dataflow, facts, frame, names
        self.statement: Statement = facts.statement

    def value(self, node: ast.AST) -> Any:
        return evaluate(node, self.frame, self._names)

    def term(self, node: Any) -> Term:
        if path_of(node) and callees.is_model(self.value(node)):
            return Term()  # what is stored in it is followed by name
        term = self._plain(node)
        if isinstance(node, (ast.Name, ast.Attribute)) and isinstance(self.value(node), dict):
            term.parts.append(self._dataflow.variable(node, self.statement, "entries"))
        if path_of(node) and is_array(self.value(node)):
            term.answers = VALUE
        elif isinstance(node, _NEVER_NONE):
            term.answers = min(term.answers, STRUCTURE)
        return self._foreseen(node, term) if isinstance(node, ast.Compare) else term

    def _foreseen(self, node: Any, term: Term) -> Term:
        """Only a formula's truth is predicted, and not the value of a remainder, say."""
        formula = self._facts.predicted.get(node)
        if formula is None or term.unpredicted:
            return term
        term = Term([term], is_linear=True)
        operands = {path_of(part): self._plain(part) for part in ast.walk(node) if path_of(part)}
        term.unpredicted = partial(self._dataflow.unpredicted, formula, operands)
        return term

    def _plain(self, node: Any) -> Term:
        term: Term = getattr(self, "_" + type(node).__name__, self._other)(node)
        return term

    def test(self, node: Any) -> Term:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return self.test(node.operand)
        if isinstance(node, ast.BoolOp):
            term = Term(map(self.test, node.values))
            for part, each in zip(node.values, term.parts):
                value = self.value(part)
                is_plain = value is None or isinstance(value, (int, float, str, *_CONTAINERS))
                if is_plain and bool(value) == isinstance(node.op, ast.Or):
                    self._switch(term, each, part)
            return term
        read = [self._facts.read] * (not _compares_structure(node))
        term = Term([self._foreseen(node, self.term(node)), *read], is_linear=True)
        value = self.value(node)
        if path_of(node) and not (isinstance(value, (int, float, *_CONTAINERS)) or is_array(value)):
            return (
                term
                if value is MISSING
                else _structure(term, STRUCTURE if type(value) is str else PRESENCE)
            )
        term.asks = STRUCTURE if isinstance(value, _CONTAINERS) else VALUE
        return term

    def _switch(self, whole: Term, switch: Term, node: ast.expr) -> None:
        whole.switches.append(switch)
        self._facts.switches.append((whole, switch, node, bool(self.value(node))))

    def _other(self, node: ast.AST) -> Term:
        return Term(map(self.term, ast.iter_child_nodes(node)))

    def _Constant(self, node: ast.AST) -> Term:
        return Term()

    _Lambda = _Constant

    def _Name(self, node: ast.Name) -> Term:
        return Term([self._dataflow.variable(node, self.statement)], is_linear=True)

    def _Attribute(self, node: ast.Attribute) -> Term:
        owner, value = self.term(node.value), self.value(node.value)
        if node.attr in callees.STRUCTURE:
            return _only_selections(owner)
        # What is stored in these is followed by its name.
        is_record = isinstance(value, (ModuleType, argparse.Namespace)) or callees.is_model(value)
        parts = [] if is_record or getattr(node.value, "id", "") == "self" else [holder(owner)]
        return Term([self._dataflow.variable(node, self.statement), *parts], is_linear=True)

    def _Subscript(self, node: ast.Subscript) -> Term:
        index, indexed = index_of(node), self.value(node.value)
        is_named = isinstance(getattr(index, "value", None), str)  # then no other entry matters
        term = Term(
            [holder((self._plain if is_named else self.term)(node.value)), self.term(index)]
        )
        if isinstance(index, ast.Constant):
            term.parts.append(self._dataflow.variable(node, self.statement))
            term.is_linear = True
        elif indexed is not MISSING and not is_array(indexed):
            self._facts.sizes.append(Lookup(node.value, term.parts[1]))
        mask = self.value(index)
        is_mask = isinstance(index, ast.Compare) or "bool" in str(attribute(mask, "dtype"))
        term.selects = is_mask and indexed is not MISSING and not attribute(indexed, "is_cuda")
        return term

    def _Slice(self, node: ast.Slice) -> Term:
        return Term(self.use(part) for part in (node.lower, node.upper, node.step) if part)

    def _BinOp(self, node: ast.BinOp) -> Term:
        is_repeated = isinstance(node.op, ast.Mult) and isinstance(node.left, (ast.List, ast.Tuple))
        parts = self.term(node.left), (self.use if is_repeated else self.term)(node.right)
        return Term(parts, is_linear=isinstance(node.op, (ast.Add, ast.Sub, ast.Mult, ast.Div)))

    def _BoolOp(self, node: ast.BoolOp) -> Term:
        term = self.test(node)
        self._facts.tests.append(Term(term.parts[:-1]))  # the last is the result, and no test
        self._facts.tests[-1].switches = term.switches
        return term

    def _IfExp(self, node: ast.IfExp) -> Term:
        self._facts.tests.append(self.test(node.test))
        guard = Term(self._facts.tests[-1:])
        guard.is_guard = True
        arms = [Term([self.term(each)], is_linear=True) for each in (node.body, node.orelse)]
        value = self.value(node.test)
        if value is None or isinstance(value, (int, float, str)):
            self._switch(arms[bool(value)], guard.parts[0], node.test)
        return Term([guard, *arms], is_linear=True)

    def _Compare(self, node: ast.Compare) -> Term:
        term, values = self._other(node), list(map(self.value, [node.left, *node.comparators]))
        if isinstance(node.ops[0], (ast.Is, ast.IsNot)):
            return _structure(term, PRESENCE)
        if any(type(value) is str for value in values):
            is_key = isinstance(node.ops[0], (ast.In, ast.NotIn)) and isinstance(values[1], dict)
            return _structure(holder(term) if is_key else term, STRUCTURE)
        for part, value in zip([node.left, *node.comparators], values):
            is_never = isinstance(value, float) and value in (0, float("inf"))
            if is_never and "rand" in name_called(node.left) + name_called(node.comparators[0]):
                self._switch(term, self.term(part), part)  # a chance of 0
        return term

    def _NamedExpr(self, node: Any) -> Term:
        term = self.term(node.value)
        self._dataflow.assign(node.target, term, self._facts)
        return term

    def _comprehension(self, node: ast.comprehension) -> Term:
        items, table, tests = (
            self.term(node.iter),
            self.value(node.iter),
            Term(map(self.test, node.ifs)),
        )
        are_names = isinstance(table, dict) and isinstance(next(iter(table), None), str)
        each = _structure(holder(items), STRUCTURE) if are_names else items
        self._dataflow.assign(node.target, each, self._facts)
        tests.selects = True
        return Term([items, tests])

    def _Yield(self, node: Any) -> Term:
        self._dataflow.give_back(self._other(node), self._facts)
        return Term()

    _YieldFrom = _Yield

    def _Call(self, node: ast.Call) -> Term:
        callee, name = self.value(node.func), name_called(node)
        origin = callees.origin_of(callee, self._dataflow.program)
        receiver: Any = getattr(node.func, "value", None)
        owner = MISSING if receiver is None else self.value(receiver)
        parts = [] if receiver is None or isinstance(owner, ModuleType) else [self.term(receiver)]
        keys = [getattr(each, "value", None) for each in node.args[name == "getattr" :][:1]]
        if name in ("get", "getattr") and keys and isinstance(keys[0], str):
            parts = [*map(self._plain, filter(None, [receiver])), self._dataflow.entry(keys[0])]
        is_work = origin != OWN and not callees.is_quiet(origin, name)
        is_work &= origin not in ("builtins", "bisect", "collections") or name == "range"
        sizes = package(origin) in (*FRAMEWORKS, UNKNOWN, MODEL)
        given = [self.use(each, sizes) if is_work else self.term(each) for each in node.args]
        keywords = [
            self.use(k.value, sizes) if is_work else self.term(k.value) for k in node.keywords
        ]
        self._dataflow.worked_on += [self.term(node.func)] if is_work and not parts else []
        self._dataflow.worked_on += parts * is_work
        arguments = given + keywords
        if origin != OWN and name in callees.STRUCTURE:
            return _only_selections(Term(parts + arguments))
        if name == "len" and node.args:
            return self._length(node.args[0], given[0])
        if origin == OWN and _only_tests_presence(callee):
            return _structure(Term(arguments), PRESENCE)
        if origin in (OWN, MODEL, UNKNOWN):
            self._facts.calls.append(self._call(node, callee, given, keywords))
            name = self._facts.calls[-1].name
        returned = [self._facts.returned[each] for each in ("", name)]
        if origin == MODEL:
            self._facts.inputs += arguments
            return Term()
        if origin == OWN:
            self._facts.results[name] = (
                0 if attribute(callee, "__name__") == "<lambda>" else MISSING
            )
            return Term([*returned, *self._lambda(callee, arguments)], is_linear=True)
        self._note_change(receiver, owner, name, Term(arguments))
        stays_on_card = name == "cuda" or (package(origin) == "torch" and name not in _READS)
        parts += [self._facts.read] * (not stays_on_card)
        parts += returned * (origin == UNKNOWN)
        term = Term(parts + arguments, _sources_of_call(origin, name, owner))
        makes_arrays = package(origin) in (*FRAMEWORKS, "numpy")
        if makes_arrays and name not in ("item", "tolist"):
            term.answers = VALUE
        elif isinstance(callee, type):
            term.answers = STRUCTURE
        term.is_linear = name in ("item", "float", "enumerate", "range", "tqdm")
        first = node.args[0] if len(node.args) == 1 else None
        term.selects = name in _ROUNDINGS and isinstance(first, ast.BinOp)
        term.selects |= name in _SELECTIONS and package(origin) != "torch" and len(node.args) < 3
        return term

    def _call(
        self, node: ast.Call, callee: Any, given: list[Term], keywords: list[Term]
    ) -> CallTerms:
        pairs, name = list(zip(node.keywords, keywords)), name_called(node)
        named = {keyword.arg: term for keyword, term in pairs if keyword.arg}
        spread = [
            (holder(self._plain(k.value)) if path_of(k.value) else term, term)
            for k, term in pairs
            if not k.arg
        ]
        if any(isinstance(each, ast.Starred) for each in node.args):
            given = [Term(given)] * 16
        if isinstance(callee, partial):  # what it was made with comes first
            name = attribute(callee.func, "__name__") or name
            given = [self.term(node.func)] * len(callee.args) + given
            named = {**dict.fromkeys(callee.keywords, self.term(node.func)), **named}
        return CallTerms(name, given, named, spread)

    def _length(self, node: ast.expr, term: Term) -> Term:
        value = self.value(node)
        first = next(iter(value), 0) if isinstance(value, (list, tuple)) else value
        if first is MISSING or isinstance(first, (str, int, float)):
            return Term([term], is_linear=True)
        changes = self._dataflow.variable(node, self.statement, "changes")
        return Term([changes, _only_selections(term)], is_linear=True)

    def _lambda(self, callee: Any, arguments: list[Term]) -> list[Term]:
        """It has no statements to follow, so its body is taken for part of the call."""
        code = attribute(callee, "__code__")
        if code is None or code.co_name != "<lambda>":
            return []
        home = statements_of(code.co_filename, True).get(code.co_firstlineno)
        if home is None or home is self.statement:
            return [Term(sources=OPAQUE)]
        here, self.statement = self.statement, home
        nodes = [node for top in home.expressions for node in ast.walk(top)]
        bodies = [self.term(node.body) for node in nodes if isinstance(node, ast.Lambda)]
        self.statement = here
        return [Term(bodies + arguments)]

    def _note_change(self, receiver: Any, owner: Any, name: str, arguments: Term) -> None:
        """A method that is called for its effect changes its object."""
        if receiver is None or isinstance(owner, ModuleType) or callees.is_model(owner):
            return
        is_container = isinstance(owner, _CONTAINERS)
        is_bare = isinstance(self.statement.node, ast.Expr)
        if name in _CHANGES.split() if is_container else is_bare:
            self._dataflow.change(receiver, arguments, self._facts, is_container)

    def use(self, node: Any, is_size: bool = True) -> Term:
        """Of what is handed to a library, for which any whole number may be a size."""
        if isinstance(node, (ast.Tuple, ast.List)):
            return Term([self.use(each, is_size) for each in node.elts])
        node = node.value if isinstance(node, ast.Starred) else node
        term = self.term(node)
        if not isinstance(node, ast.Constant):
            self._dataflow.worked_on.append(term)
            self._facts.sizes.append(Size(node, term, is_size))
        return term


def _only_tests_presence(callee: Any) -> bool:
    """Such as `exists(value)`. Read as any function is, it would mix up all that it is given."""
    code = attribute(callee, "__code__")
    home: Any = code and statements_of(code.co_filename, True).get(code.co_firstlineno)
    last = home.node.body[-1] if home and isinstance(home.node, ast.FunctionDef) else None
    test = last.value if isinstance(last, ast.Return) and len(home.node.body) == 1 else None
    if not isinstance(test, ast.Compare) or not isinstance(test.ops[0], (ast.Is, ast.IsNot)):
        return False
    is_given = getattr(test.left, "id", None) in code.co_varnames
    return is_given and getattr(test.comparators[-1], "value", True) is None


def _compares_structure(node: Any) -> bool:
    """Then it reads no value from the card, whatever the rest of its statement does."""
    operands = [node.left, *node.comparators] if isinstance(node, ast.Compare) else [node]
    return all(
        isinstance(each, ast.Constant) or getattr(each, "attr", "") in callees.STRUCTURE
        for each in operands
    )


def _structure(term: Term, asked: int) -> Term:
    """Whether something is there, which does not change from one batch to the next."""
    outer = Term([term])
    outer.asks, outer.passes = asked, ALL & ~DATA
    return outer


def _only_selections(term: Term) -> Term:
    outer = Term([term])
    outer.passes = SELECTED
    return outer


def _sources_of_call(origin: str, name: str, owner: Any) -> int:
    if package(origin) in callees.CLOCKS:
        return CLOCK
    if "rand" in name or "random" in origin or (name in _ASKS_FILES and origin != UNKNOWN):
        return OUTSIDE
    if name in ("next", "pop", "popleft"):
        return DATA
    if package(origin) in callees.PURE or origin == UNKNOWN or name == "getenv":
        return 0
    if callees.is_standard(origin):
        return OUTSIDE
    return DATA * (owner is not MISSING and not isinstance(owner, ModuleType))
