"""Sizes that the iterations which were run say too little about."""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterator

from .loop import Loop
from .reading.syntax import Statement
from .reading.terms import CLOCK, MADE_UP, OUTSIDE, SELECTED, sources_of

if TYPE_CHECKING:
    from .loop_tracer import Watcher


class Doubts:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher, self._readings = watcher, watcher.influence.readings
        self._loose: dict[Loop, list[tuple[Statement, str]]] = {}

    def weigh_on(self, loop: Loop) -> bool:
        return any(self._in(loop))

    def _in(self, loop: Loop) -> Iterator[tuple[Statement, str]]:
        """They matter if the loop jumps."""
        for reading in list(self._readings.values()):
            sizes = [size for size in reading.sizes if size.matters and loop in reading.loops]
            sources = max((size.doubts(loop) for size in sizes), default=0)
            if sources:
                yield reading.statement, f"A size here may follow from {_cause(sources)}."
        for thread, test in self._watcher.background.deciders.items():
            if thread.is_alive():
                yield test, "Another thread decides here whether to do some work."
        if loop.growth.is_in_doubt(loop.clock - loop.run_began + (loop.left or 0)):
            yield loop.statement, "This loop keeps more memory now and then."

    def report(self, loops: list[Loop]) -> None:
        gaps = self._watcher.gaps
        for reading in self._readings.values():
            terms = [size.term for size in reading.sizes if size.matters and size.is_certain]
            sizes = [sources_of(term, None, is_test=False) for term in terms]
            inputs = [sources_of(term, None, is_test=False) for term in reading.inputs]
            at = reading.statement
            if any(sources & SELECTED for sources in sizes + inputs):
                why = "A size here follows from made-up values that the host has worked on."
                gaps.set(reading, "value-dependent-shape", at, why)
            elif any(sources & CLOCK for sources in sizes):
                gaps.set(reading, "unseen-sizes", at, "A size here follows from the clock.")
        for loop in [loop for loop in loops if loop.has_jumped]:
            before, self._loose[loop] = self._loose.get(loop, []), list(self._in(loop))
            whys = {**dict.fromkeys((at for at, _ in before), ""), **dict(self._loose[loop])}
            for at, why in whys.items():
                gaps.set(
                    (loop, at), "unseen-sizes", at, why * (not gaps.has(self._readings.get(at)))
                )


def _cause(sources: int) -> str:
    causes = {CLOCK: "the clock", MADE_UP: "a score", OUTSIDE: "chance"}
    return next((text for bit, text in causes.items() if sources & bit), "the step or the data")
