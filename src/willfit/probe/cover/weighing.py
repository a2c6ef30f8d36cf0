"""Meets the script's own statements, and weighs what their tests and sizes follow from."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING

from ..runtime.frames import variables_of
from .reading.influence import Reading
from .reading.paths import evaluate
from .reading.sizes import SAMPLES
from .reading.syntax import Statement
from .reading.terms import Term, sources_of

if TYPE_CHECKING:
    from .loop_tracer import Watcher

_MOST_TIMES_WATCHED = 256  # of one statement in one iteration


def meet_own(watcher: Watcher, statement: Statement, frame: FrameType) -> Reading | None:
    """Most meetings tell nothing new, and must be quick."""
    reading = watcher.influence.readings.get(statement)
    reading = reading or watcher.guarded(watcher.influence.read, statement, frame)
    if reading is None:
        return None
    loop = watcher.running[-1][0] if watcher.running else None
    moment = loop, loop and loop.clock
    if moment != reading.met_at:
        reading.met_at, reading.times = moment, 0
        reading.meetings += 1
        if reading.meetings <= SAMPLES or not reading.meetings & (reading.meetings - 1):
            reading.weighed_in = None
        if reading.switches:
            watcher.guarded(watcher.influence.check_switches, reading, frame)
    reading.times += 1
    if reading.weighed_in != (loop, watcher.influence.version) and reading.times < 4:
        watcher.guarded(weigh, watcher, reading, frame)
    if reading.spoils and watcher.in_model:
        watcher.scout.spoil()
    frame.f_trace_opcodes = reading.is_watched and reading.times < _MOST_TIMES_WATCHED
    return reading


def weigh(watcher: Watcher, reading: Reading, frame: FrameType) -> None:
    loops, influence = [loop for loop, _ in watcher.running], watcher.influence
    if reading.weighed_in == (loops[-1] if loops else None, influence.version):
        return
    if not reading.loops.issuperset(loops):
        reading.loops.update(loops)
        reading.first_met_at = loops[-1].clock
        influence.version += 1
    sizes = [size for size in reading.sizes if size.matters]
    if sizes and reading.weighed_in is None and reading.meetings <= SAMPLES:
        with variables_of(frame) as names:
            for size in sizes:
                size.sample(lambda node: evaluate(node, frame, names), reading.results)
    if reading.tests:
        watcher.sides.weigh(reading, frame)
    if watcher.in_model and loops:
        terms = Term([*reading.tests, *(size.term for size in sizes if size.matters)])
        reading.spoils = reading.is_carried or bool(sources_of(terms, loops[-1], True))
    reading.weighed_in = loops[-1] if loops else None, influence.version


def raised(watcher: Watcher, reading: Reading, frame: FrameType) -> None:
    """An error that is caught is a branch too, as when a queue is polled."""
    watcher.trials.raised(reading.statement)
    if watcher.running and not reading.tests and reading.terms:
        reading.tests += reading.terms
        watcher.sides.weigh(reading, frame)
