"""Meets the script's own statements, and assesses what their tests and sizes follow from."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING

from ...runtime.frames import variables_of
from ..dataflow.graph import StatementFacts
from ..dataflow.paths import evaluate
from ..dataflow.sizes import SAMPLES
from ..dataflow.syntax import Statement
from ..dataflow.terms import Term, sources_of

if TYPE_CHECKING:
    from .loop_tracer import LoopTracer

_MOST_TIMES_WATCHED = 256  # of one statement in one iteration


def meet_own(tracer: LoopTracer, statement: Statement, frame: FrameType) -> StatementFacts | None:
    """Most meetings tell nothing new, and must be quick."""
    facts = tracer.dataflow.facts_of.get(statement)
    facts = facts or tracer.guarded(tracer.dataflow.read, statement, frame)
    if facts is None:
        return None
    loop = tracer.running[-1][0] if tracer.running else None
    moment = loop, loop and loop.iteration
    if moment != facts.met_at:
        facts.met_at, facts.times = moment, 0
        facts.meetings += 1
        if facts.meetings <= SAMPLES or not facts.meetings & (facts.meetings - 1):
            facts.assessed_in = None
        if facts.switches:
            tracer.guarded(tracer.dataflow.check_switches, facts, frame)
    facts.times += 1
    if facts.assessed_in != (loop, tracer.dataflow.version) and facts.times < 4:
        tracer.guarded(assess, tracer, facts, frame)
    if facts.spoils and tracer.in_model:
        tracer.scout.spoil()
    frame.f_trace_opcodes = facts.is_watched and facts.times < _MOST_TIMES_WATCHED
    return facts


def assess(tracer: LoopTracer, facts: StatementFacts, frame: FrameType) -> None:
    loops, dataflow = [loop for loop, _ in tracer.running], tracer.dataflow
    if facts.assessed_in == (loops[-1] if loops else None, dataflow.version):
        return
    if not facts.loops.issuperset(loops):
        facts.loops.update(loops)
        facts.first_met_at = loops[-1].iteration
        dataflow.version += 1
    sizes = [size for size in facts.sizes if size.matters]
    if sizes and facts.assessed_in is None and facts.meetings <= SAMPLES:
        with variables_of(frame) as names:
            for size in sizes:
                size.sample(lambda node: evaluate(node, frame, names), facts.results)
    if facts.tests:
        tracer.sides.assess(facts, frame)
    if tracer.in_model and loops:
        terms = Term([*facts.tests, *(size.term for size in sizes if size.matters)])
        facts.spoils = facts.is_carried or bool(sources_of(terms, loops[-1], True))
    facts.assessed_in = loops[-1] if loops else None, dataflow.version


def raised(tracer: LoopTracer, facts: StatementFacts, frame: FrameType) -> None:
    """An error that is caught is a branch too, as when a queue is polled."""
    tracer.trials.raised(facts.statement)
    if tracer.running and not facts.tests and facts.terms:
        facts.tests += facts.terms
        tracer.sides.assess(facts, frame)
