"""Reads the numbers that a statement counts up or tests, for its loop to predict."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING, Any

from ..runtime.frames import variables_of
from .jump.counters import find_counter
from .reading.paths import Path, value_in
from .reading.syntax import Statement

if TYPE_CHECKING:
    from .frame_tracer import Follower
    from .loop_tracer import Watcher


def observe(watcher: Watcher, frame: FrameType, statement: Statement, follower: Follower) -> None:
    if not watcher.session.skips:
        return
    loop = watcher.running[-1][0]
    with variables_of(frame) as names:
        for path in statement.counted:
            _count(watcher, frame, names, path, statement, follower, times=1)
        for formula in statement.formulas:
            values = [_operand(watcher, frame, names, path) for path in formula.paths]
            was_surprised, condition = loop.surprised, loop.meet(formula, statement, values)
            watcher.influence.note_condition(formula, condition, loop.surprised > was_surprised)
            if condition and statement.is_own:  # a library may count where no line is followed
                for path, trend in condition.trends.items():
                    if trend.moves and path.steps[-1:] and path.steps[-1][0] == "attribute":
                        _count(watcher, frame, names, path, statement, follower, times=0)
            if condition and watcher.in_model and condition.moves:
                watcher.scout.spoil()
            # A library that never calls the model, such as a simulator, steers no size.
            is_steering = statement.is_own or statement.package in watcher.packages_at_work
            if condition and condition.has_strayed and is_steering:
                watcher.revoke(statement, "It tests a count that a jump could not move on.")


def _count(
    watcher: Watcher,
    frame: FrameType,
    names: Any,
    path: Path,
    at: Statement,
    follower: Follower,
    times: int,
) -> None:
    name, counter, is_local = find_counter(frame, names, path, at)
    counter.meetings = watcher.jumps.counters.get(name, counter).meetings + times
    watcher.jumps.counters[name] = counter
    if is_local:
        follower.counters.add(name)
    elif watcher.in_model:
        watcher.scout.spoil()


def _operand(watcher: Watcher, frame: FrameType, names: Any, path: Path) -> Any:
    """A tensor stands for its number only if it is counted up, and so is moved on by a jump."""
    value, counts = value_in(frame, names, path), watcher.framework.counts
    if counts and type(value) is not int and hasattr(type(value), "numel"):
        name = find_counter(frame, names, path, None)[0]
        count = counts.read(value) if name in watcher.jumps.counters else None
        return value if count is None else count
    return value
