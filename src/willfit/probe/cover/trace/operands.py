"""Reads the numbers that a statement counts up or tests, for its loop to predict."""

from __future__ import annotations

import ast
from types import FrameType
from typing import Any, Hashable

from ...runtime.frames import variables_of
from ..dataflow.names import function_of, targets_of
from ..dataflow.paths import RESULT, Path, follow, value_in
from ..dataflow.syntax import Statement
from ..dataflow.terms import CLOCK, Term, sources_of
from ..job import JobState
from ..jump.counters import ScriptCounters, find_counter
from ..jump.jumps import Jumps


class Operands:
    def __init__(self, job: JobState, counters: ScriptCounters, jumps: Jumps) -> None:
        self._job, self._counters, self._jumps = job, counters, jumps

    def read(self, frame: FrameType, statement: Statement, local: set[Hashable]) -> None:
        """`local` gets the names of the counters that end with the frame."""
        job = self._job
        if not job.session.settings.skips:
            return
        loop = job.loops.running[-1]
        with variables_of(frame) as names:
            for path in statement.counted:
                self._count(frame, names, path, statement, local, times=1)
            for formula in statement.formulas:
                values = [self._operand(frame, names, path, statement) for path in formula.paths]
                condition, is_news = loop.meet(formula, statement, values)
                job.dataflow.note_condition(formula, condition, is_news)
                if condition and statement.is_own:  # a library may count where no line is followed
                    for path, trend in condition.trends.items():
                        if trend.moves and path.steps[-1:] and path.steps[-1][0] == "attribute":
                            self._count(frame, names, path, statement, local, times=0)
                if condition and job.model.is_inside and condition.moves:
                    job.scout.spoil()
                if condition and condition.has_strayed and self._steers(statement, frame):
                    self._jumps.revoke(statement, "It tests a count that a jump could not move on.")

    def _steers(self, statement: Statement, frame: FrameType) -> bool:
        """Whether work could go unseen because its test lags behind the real job's."""
        # A library that never calls the model, such as a simulator, steers no size.
        if not (statement.is_own or statement.package in self._job.model.callers):
            return False
        facts = self._job.dataflow.facts_of.get(statement)
        if facts and sources_of(Term(facts.tests), None, is_test=True) & CLOCK:
            return False  # it only seemed to count, and its other side gets a trial
        return not _gives_learning_rate(statement, frame)

    def _count(
        self,
        frame: FrameType,
        names: Any,
        path: Path,
        at: Statement,
        local: set[Hashable],
        times: int,
    ) -> None:
        name, counter, is_local = find_counter(frame, names, path, at)
        self._counters.meet(name, counter, times)
        if is_local:
            local.add(name)
        elif self._job.model.is_inside:
            self._job.scout.spoil()

    def _operand(self, frame: FrameType, names: Any, path: Path, at: Statement) -> Any:
        """A tensor stands for its number only if it is counted up, and so is moved on by a jump."""
        if path.root == RESULT:
            facts = self._job.dataflow.facts_of.get(at)
            return facts and follow(facts.results, path.steps)
        value, counts = value_in(frame, names, path), self._job.framework.counts
        if counts and type(value) is not int and hasattr(type(value), "numel"):
            name = find_counter(frame, names, path, None)[0]
            count = counts.read(value) if name in self._counters else None
            return value if count is None else count
        return value


def _gives_learning_rate(statement: Statement, frame: FrameType) -> bool:
    """To PyTorch's scheduler, and does nothing else. A test of that rate gets a trial."""
    function, caller = function_of(statement), frame.f_back
    if not (function and caller and caller.f_code.co_filename.endswith("/optim/lr_scheduler.py")):
        return False
    for each in function.inside():
        is_text = isinstance(each.node, ast.Expr) and isinstance(each.node.value, ast.Constant)
        is_local = targets_of(each.node) and all(type(t) is ast.Name for t in targets_of(each.node))
        if not (is_text or is_local or isinstance(each.node, (ast.If, ast.Return))):
            return False
    return True
