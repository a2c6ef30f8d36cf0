"""The script's threads, timers and signal handlers, which a quick run might never see at work."""

from __future__ import annotations

import ast
import os
import signal
import sys
import threading
import time
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any, Iterator

from ..runtime.callers import package_of
from .clock import Sleepers
from .dataflow.inert import is_inert
from .dataflow.paths import evaluate
from .dataflow.syntax import Statement, statements_of
from .dataflow.terms import CLOCK, OUTSIDE, Term, sources_of

if TYPE_CHECKING:
    from .loop import Loop
    from .trace.loop_tracer import LoopTracer

_MONTH = 30 * 86400


class Background:
    def __init__(self, tracer: LoopTracer, sleepers: Sleepers) -> None:
        self._tracer, self._sleepers = tracer, sleepers
        self._surveyed: set[Any] = set()
        self._next_look, self._has_looked = (
            0.0,
            False,
        )  # the first look forgets what setting up read
        self._handlers: list[tuple[int, Any, Statement]] = []
        self.deciders: dict[threading.Thread, Statement] = {}  # which may or may not do work

    def look_around(self, loop: Loop, frame: FrameType) -> None:
        """From a loop that has settled, now and then."""
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + 1
        self._survey(frame)
        self._try_handlers(frame)
        self._try_the_clock(loop)

    def _try_the_clock(self, loop: Loop) -> None:
        """A library's timer, or a size that follows the clock, shows once the time has come."""
        tracer = self._tracer
        files, tracer.clock.readers = tracer.clock.readers - self._surveyed, set()
        is_own = {file for file in files if package_of(file) == tracer.dataflow.program}
        all_facts = tracer.dataflow.facts_of.values() if is_own else ()
        sizes = Term(size.term for each in all_facts for size in each.sizes if size.matters)
        files -= set() if sources_of(sizes, None, is_test=False) & CLOCK else is_own
        if not files or not self._has_looked or tracer.trials.is_inside:
            self._has_looked, self._next_look = True, self._next_look * self._has_looked
            return
        self._surveyed |= files
        result = tracer.trials.run(loop.statement, code="as time goes by")
        if result is None:
            tracer.trials.leaps = [3600, 86400, _MONTH]
            return
        reader = os.path.basename(min(files))
        why = result.problem and f"{reader} reads the clock. A trial of it {result.problem}."
        tracer.gaps.set(min(files), "unreached-branch", loop.statement, why)
        tracer.gaps.count_trials(loop.statement, True)

    def _survey(self, frame: FrameType) -> None:
        """What they assign may change at any moment."""
        tops = sys._current_frames()
        del tops[threading.get_ident()]
        for thread in threading.enumerate():
            for each in _frames_from(tops.get(thread.ident or 0)):
                work = self._work_of(each.f_code, each)
                around = (outer for line in work for outer in (line, *line.around()))
                tests = [outer for outer in around if isinstance(outer.node, ast.If)]
                if tests:
                    self.deciders[thread] = tests[0]
            self._work_of(self._sleepers.asleep.get(thread), frame)
        for number in range(1, signal.NSIG):
            handler = signal.getsignal(number)
            work = self._work_of(getattr(handler, "__code__", None), frame)
            self._handlers += [(number, handler, each) for each in work[:1]]

    def _work_of(self, code: Any, frame: FrameType, again: bool = False) -> list[Statement]:
        """The statements of a function of the script's own that are not inert."""
        dataflow = self._tracer.dataflow
        if code is None or package_of(code.co_filename) != dataflow.program:
            return []
        if code in self._surveyed and not again:
            return []
        self._surveyed.add(code)
        first = statements_of(code.co_filename, True).get(code.co_firstlineno)
        if first is None:
            return []
        body = [first] if code.co_name == "<lambda>" else list(first.inside())
        dataflow.unsettle(body, Term(sources=OUTSIDE))
        value = partial(evaluate, frame=frame, names={})
        return [each for each in body if not is_inert(each, dataflow, value)]

    def _try_handlers(self, frame: FrameType) -> None:
        while self._handlers:
            number, handler, at = self._handlers.pop()
            result = self._tracer.trials.run(at)
            if result is None:
                self._handlers.clear()
                self._tracer.next_action = partial(handler, number, frame)
                return
            why = result.problem and f"It handles a signal. A trial of it {result.problem}."
            self._tracer.gaps.set(handler, "unreached-branch", at, why)
            self._tracer.gaps.count_trials(at, True)

    def wake_sleepers(self, frame: FrameType, beside: int) -> None:
        """Once each. They would work while a step does, which takes `beside` bytes."""
        tracer, sleepers = self._tracer, self._sleepers
        for thread, code in list(sleepers.asleep.items()):
            work = [] if thread in sleepers.woken else self._work_of(code, frame, again=True)
            if not work or tracer.trials.is_inside:
                continue
            sleepers.woken.add(thread)
            at = self.deciders.get(thread, work[0])
            tracer.gaps.set(thread, "unreached-branch", at, "It waits in another thread.")
            step = tracer.framework.ballast.take([beside], 0)
            tracer.clock.leap(_MONTH)
            sleepers.asleep.pop(thread, None)
            end = time.monotonic() + tracer.session.timeout / 10
            while thread.is_alive() and thread not in sleepers.asleep and time.monotonic() < end:
                time.sleep(0.01)
            tracer.clock.leap(-_MONTH)
            del step
            if time.monotonic() < end and thread not in self.deciders:
                tracer.gaps.set(thread, "unreached-branch", at, "")


def _frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
