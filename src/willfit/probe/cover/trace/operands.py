"""Reads the numbers that a statement counts up or tests, for its loop to predict."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING, Any

from ...runtime.frames import variables_of
from ..dataflow.paths import Path, value_in
from ..dataflow.syntax import Statement
from ..jump.counters import find_counter

if TYPE_CHECKING:
    from .frame_tracer import FrameTracer
    from .loop_tracer import LoopTracer


def read_operands(
    tracer: LoopTracer, frame: FrameType, statement: Statement, frame_tracer: FrameTracer
) -> None:
    if not tracer.session.skips:
        return
    loop = tracer.running[-1][0]
    with variables_of(frame) as names:
        for path in statement.counted:
            _count(tracer, frame, names, path, statement, frame_tracer, times=1)
        for formula in statement.formulas:
            values = [_operand(tracer, frame, names, path) for path in formula.paths]
            was_surprised, condition = loop.surprised, loop.meet(formula, statement, values)
            tracer.dataflow.note_condition(formula, condition, loop.surprised > was_surprised)
            if condition and statement.is_own:  # a library may count where no line is followed
                for path, trend in condition.trends.items():
                    if trend.moves and path.steps[-1:] and path.steps[-1][0] == "attribute":
                        _count(tracer, frame, names, path, statement, frame_tracer, times=0)
            if condition and tracer.in_model and condition.moves:
                tracer.scout.spoil()
            # A library that never calls the model, such as a simulator, steers no size.
            is_steering = statement.is_own or statement.package in tracer.packages_at_work
            if condition and condition.has_strayed and is_steering:
                tracer.revoke(statement, "It tests a count that a jump could not move on.")


def _count(
    tracer: LoopTracer,
    frame: FrameType,
    names: Any,
    path: Path,
    at: Statement,
    frame_tracer: FrameTracer,
    times: int,
) -> None:
    name, counter, is_local = find_counter(frame, names, path, at)
    counter.meetings = tracer.jumps.counters.get(name, counter).meetings + times
    tracer.jumps.counters[name] = counter
    if is_local:
        frame_tracer.counters.add(name)
    elif tracer.in_model:
        tracer.scout.spoil()


def _operand(tracer: LoopTracer, frame: FrameType, names: Any, path: Path) -> Any:
    """A tensor stands for its number only if it is counted up, and so is moved on by a jump."""
    value, counts = value_in(frame, names, path), tracer.framework.counts
    if counts and type(value) is not int and hasattr(type(value), "numel"):
        name = find_counter(frame, names, path, None)[0]
        count = counts.read(value) if name in tracer.jumps.counters else None
        return value if count is None else count
    return value
