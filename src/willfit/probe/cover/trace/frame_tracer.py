"""Listens to one frame, and tells the loop tracer where its loops begin, go round and end."""

from __future__ import annotations

import opcode
from types import FrameType
from typing import TYPE_CHECKING, Any, Hashable

from ...runtime.frames import loop_iterator
from ..dataflow.graph import StatementFacts
from ..dataflow.syntax import Statement
from ..jump.iterators import LoopIterator
from .operands import read_operands
from .own_statements import meet_own, raised

if TYPE_CHECKING:
    from ..jump.sources import ItemSource
    from .loop_tracer import LoopTracer


class FrameTracer:
    def __init__(
        self, tracer: LoopTracer, table: dict[int, Statement], is_own: bool, is_generator: bool
    ) -> None:
        self._tracer, self._table = tracer, table
        self.is_own, self.is_generator = is_own, is_generator
        self.last: Statement | None = None
        self.facts: StatementFacts | None = None  # of that statement, if it is the script's own
        self.caller: StatementFacts | None = None
        self.counters: set[Hashable] = set()
        self._code = 0
        self._held: list[Statement] = []  # the loops whose iterators are on record
        # Those of another run of this generator, which goes on once a validation has ended.
        self._displaced: dict[Statement, ItemSource] = {}

    def __call__(self, frame: FrameType, event: str, argument: Any) -> bool:
        tracer = self._tracer
        if tracer.has_failed:
            return False
        if event == "line":
            statement = self._table.get(frame.f_lineno)
            if statement is not None and statement is not self.last:
                self._reach(frame, statement)
        elif event == "opcode" and self.facts:
            tracer.sides.at_instruction(self.facts, frame)
        elif event == "exception" and self.facts:
            tracer.guarded(raised, tracer, self.facts, frame)
        elif event == "return" and not (self.is_generator and _is_yielding(frame)):
            if self.caller:
                self.caller.note_result(frame.f_code.co_name, argument)
            if self._held or self.counters:
                tracer.guarded(self._finish, frame)
            return False
        return True

    def _reach(self, frame: FrameType, statement: Statement) -> None:
        tracer = self._tracer
        if not statement.has_run:
            last, self.last = self.last, statement
            tracer.guarded(tracer.meet_new, statement)
            self.last = last
        leaves = self._held and self._held[-1] not in statement.loops
        if leaves or statement.opens_body or (self.is_generator and statement.loops):
            tracer.guarded(self._go_round, frame, statement)
        if tracer.running and (statement.formulas or statement.counted):
            tracer.guarded(read_operands, tracer, frame, statement, self)
        if self.is_own:
            if self.last is None and not tracer.dataflow.is_bound(self.caller, frame.f_code):
                tracer.guarded(tracer.dataflow.bind, self.caller, statement, frame)
            self.facts = meet_own(tracer, statement, frame)
        self.last = statement
        if tracer.next_action:
            action, tracer.next_action = tracer.next_action, None
            action()

    def _go_round(self, frame: FrameType, statement: Statement) -> None:
        tracer, jumps = self._tracer, self._tracer.jumps
        while self._held and self._held[-1] is not statement:
            if self._held[-1] in statement.loops:
                break
            self._leave_loop(frame)
        loop, owner = tracer.running[-1] if tracer.running else (None, None)
        loop = loop if owner is self else None
        if loop and statement is loop.statement and statement.is_for:
            tracer.end_iteration(loop, frame)
        elif statement.opens_body and not statement.is_revisited_from(self.last):
            header = statement.loops[-1]
            if loop and header is loop.statement:
                if not header.is_for:
                    tracer.end_iteration(loop, frame)
                tracer.begin(loop, frame)
            elif header not in self._held:
                is_inside = self.is_generator or tracer.in_model
                known = None if is_inside else tracer.known_loop(header)
                if known:
                    tracer.enter(known, self, frame)
            if self.is_generator:
                for each in statement.loops:
                    self.hold_iterator(frame, each)
            source = jumps.sources.held.get((header, id(frame.f_code)))
            if isinstance(source, LoopIterator):
                source.given += 1

    def hold_iterator(self, frame: FrameType, header: Statement) -> None:
        if header not in self._held:
            self._held.append(header)
            self._code = id(frame.f_code)
            iterator = loop_iterator(frame, header.header) if header.is_for else None
            if iterator is not None and not self._tracer.framework.is_loader(iterator):
                held = self._tracer.jumps.sources.held
                if self.is_generator and (header, self._code) in held:
                    self._displaced[header] = held[header, self._code]
                held[header, self._code] = LoopIterator(iterator)

    def _leave_loop(self, frame: FrameType) -> None:
        tracer, header = self._tracer, self._held.pop()
        is_on_record = tracer.jumps.sources.held.pop((header, self._code), None) is not None
        displaced = self._displaced.pop(header, None)
        if displaced and is_on_record:
            tracer.jumps.sources.held[header, self._code] = displaced
        if tracer.running and tracer.running[-1][1] is self:
            tracer.leave(frame, by_exhaustion=header.is_for and self.last is header)

    def _finish(self, frame: FrameType) -> None:
        while self._held:
            self._leave_loop(frame)
        for name in self.counters:
            self._tracer.jumps.counters.pop(name, None)


def _is_yielding(frame: FrameType) -> bool:
    code = frame.f_code.co_code
    around = code[max(0, frame.f_lasti) : frame.f_lasti + 4 : 2]
    return any(
        opcode.opname[operation] in ("YIELD_VALUE", "YIELD_FROM") for operation in around
    ) or (opcode.opname[around[0]] == "RESUME")
