"""What could end a loop that no iterator ends."""

from __future__ import annotations

import ast
from typing import Iterator

from ...runtime import tracing
from ...runtime.callers import script_frames
from ..dataflow.graph import Dataflow
from ..dataflow.inert import sides_of
from ..dataflow.paths import name_called
from ..dataflow.syntax import Statement
from ..dataflow.terms import Term, sources_of
from ..loops.loop import Loop
from ..trace.frame_tracer import FrameTracer

_DISTANT = 1 << 40  # an iteration


def is_ended_only_by_count(loop: Loop, dataflow: Dataflow) -> bool:
    """Then a jump, however far, lands where it ends."""
    tests = _tests_that_end(loop.statement, dataflow)
    return tests is not None and not sources_of(tests, loop, is_test=True)


def never_ends(loop: Loop, dataflow: Dataflow) -> bool:
    """Nothing after it can run, not even by way of an error."""
    tests = _tests_that_end(loop.statement, dataflow)
    if tests is None or sources_of(tests, loop, is_test=True, trusts_predictions=False):
        return False
    # A distant threshold may set the flag that ends it.
    if loop.regimes.next_new(_DISTANT, _DISTANT + 1000, may_end=False) is not None:
        return False
    tracers = (tracing.listener_of(frame, FrameTracer) for frame in script_frames())
    around = (outer for each in tracers if each and each.last for outer in each.last.around())
    return not any(getattr(outer.node, "handlers", None) for outer in around)


def _tests_that_end(header: Statement, dataflow: Dataflow) -> Term | None:
    """None if they are not all known."""
    counts_on = header.is_for and name_called(header.node.iter) == "count"
    if not header.is_own or (header.is_for and not counts_on):
        return None
    deciders = [] if header.is_for else [header]
    for way_out in _ways_out(header):
        decider = next(each for each in way_out.around() if each in dataflow.facts_of)
        # One that follows a `continue`, say, is not decided by the test around it.
        has_run = any(each in dataflow.facts_of for each in _block_of(way_out, decider))
        if has_run or not isinstance(decider.node, ast.If):
            return None
        deciders.append(decider)
    tests = (test for each in deciders for test in dataflow.facts_of[each].tests)
    return Term(tests, is_linear=True)


def _ways_out(header: Statement) -> Iterator[Statement]:
    for each in header.inside():
        breaks = isinstance(each.node, ast.Break) and each.loops[-1:] == (header,)
        if breaks or isinstance(each.node, ast.Return):
            yield each


def _block_of(inner: Statement, outer: Statement) -> list[Statement]:
    """The one of the outer statement's in which the inner lies."""
    child = next(each for each in (inner, *inner.around()) if each.parent is outer)
    return next((side for side in sides_of(outer) if child in side), [])
