"""Sizes that the iterations which were run say too little about."""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterator

from .dataflow.syntax import Statement
from .dataflow.terms import CLOCK, MADE_UP, OUTSIDE, SELECTED, sources_of
from .loop import Loop

if TYPE_CHECKING:
    from .trace.loop_tracer import LoopTracer


class UnseenSizes:
    def __init__(self, tracer: LoopTracer) -> None:
        self._tracer, self._facts_of = tracer, tracer.dataflow.facts_of
        self._loose: dict[Loop, list[tuple[Statement, str]]] = {}

    def may_be_in(self, loop: Loop) -> bool:
        return any(self._in(loop))

    def _in(self, loop: Loop) -> Iterator[tuple[Statement, str]]:
        """They matter if the loop jumps."""
        for facts in list(self._facts_of.values()):
            sizes = [size for size in facts.sizes if size.matters and loop in facts.loops]
            sources = max((size.unseen_sources(loop) for size in sizes), default=0)
            if sources:
                yield facts.statement, f"A size here may follow from {_cause(sources)}."
        for thread, test in self._tracer.background.deciders.items():
            if thread.is_alive():
                yield test, "Another thread decides here whether to do some work."
        if loop.growth.is_in_doubt(loop.iteration - loop.run_began + (loop.left or 0)):
            yield loop.statement, "This loop keeps more memory now and then."

    def report(self, loops: list[Loop]) -> None:
        gaps = self._tracer.gaps
        for facts in self._facts_of.values():
            terms = [size.term for size in facts.sizes if size.matters and size.is_certain]
            sizes = [sources_of(term, None, is_test=False) for term in terms]
            inputs = [sources_of(term, None, is_test=False) for term in facts.inputs]
            at = facts.statement
            if any(sources & SELECTED for sources in sizes + inputs):
                why = "A size here follows from made-up values that the host has worked on."
                gaps.set(facts, "value-dependent-shape", at, why)
            elif any(sources & CLOCK for sources in sizes):
                gaps.set(facts, "unseen-sizes", at, "A size here follows from the clock.")
        for loop in [loop for loop in loops if loop.has_jumped]:
            before, self._loose[loop] = self._loose.get(loop, []), list(self._in(loop))
            whys = {**dict.fromkeys((at for at, _ in before), ""), **dict(self._loose[loop])}
            for at, why in whys.items():
                gaps.set(
                    (loop, at), "unseen-sizes", at, why * (not gaps.has(self._facts_of.get(at)))
                )


def _cause(sources: int) -> str:
    causes = {CLOCK: "the clock", MADE_UP: "a score", OUTSIDE: "chance"}
    return next((text for bit, text in causes.items() if sources & bit), "the step or the data")
