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
from typing import Any, Callable, Iterator

from ..runtime.callers import package_of
from .dataflow.clock_use import only_stamps
from .dataflow.inert import is_inert
from .dataflow.paths import evaluate
from .dataflow.syntax import Statement, statements_of
from .dataflow.terms import CLOCK, OUTSIDE, Term, sources_of
from .job import JobState
from .loops.loop import Loop
from .side_trials.runner import SideTrials
from .unseen_sizes import UnseenSizes

_MONTH = 30 * 86400


class Background:
    def __init__(self, job: JobState, trials: SideTrials, unseen_sizes: UnseenSizes) -> None:
        self._job, self._sleepers = job, job.sleepers
        self._trials, self._unseen_sizes = trials, unseen_sizes
        self._surveyed: set[Any] = set()
        self._next_look = 0.0
        self._has_looked = False  # the first look forgets what was read as the job started up
        self._handlers: list[tuple[int, Any, Statement]] = []
        self.due_handler: Callable[[], Any] | None = None  # in a side trial of it

    def call_due_handler(self) -> None:
        handler, self.due_handler = self.due_handler, None
        assert handler
        handler()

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
        job = self._job
        readers = job.clock.take_readers()
        files = readers.keys() - self._surveyed
        is_own = {file for file in files if package_of(file) == job.dataflow.program}
        if not job.framework.can_fork:  # then a trial could not show them to be harmless
            files -= {
                file for file in files - is_own if only_stamps(file, frozenset(readers[file]))
            }
        all_facts = job.dataflow.facts_of.values() if is_own else ()
        sizes = Term(size.term for each in all_facts for size in each.sizes if size.matters)
        files -= set() if sources_of(sizes, None, is_test=False) & CLOCK else is_own
        if not files or not self._has_looked or self._trials.is_inside:
            self._has_looked, self._next_look = True, self._next_look * self._has_looked
            return
        self._surveyed |= files
        result = self._trials.run(loop.statement, code="as time goes by")
        if result is None:
            self._trials.plan_leaps([3600, 86400, _MONTH])
            return
        reader = os.path.basename(min(files))
        why = result.problem and f"{reader} reads the clock. A trial of it {result.problem}."
        job.gaps.set(min(files), "unreached-branch", loop.statement, why)
        job.gaps.count_trials(loop.statement, True)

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
                    self._unseen_sizes.note_decider(thread, tests[0])
            self._work_of(self._sleepers.asleep.get(thread), frame)
        for number in range(1, signal.NSIG):
            handler = signal.getsignal(number)
            work = self._work_of(getattr(handler, "__code__", None), frame)
            self._handlers += [(number, handler, each) for each in work[:1]]

    def _work_of(self, code: Any, frame: FrameType, again: bool = False) -> list[Statement]:
        """The statements of a function of the script's own that are not inert."""
        dataflow = self._job.dataflow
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
            result = self._trials.run(at)
            if result is None:
                self._handlers.clear()
                self.due_handler = partial(handler, number, frame)
                return
            why = result.problem and f"It handles a signal. A trial of it {result.problem}."
            self._job.gaps.set(handler, "unreached-branch", at, why)
            self._job.gaps.count_trials(at, True)

    def wake_sleepers(self, frame: FrameType, beside: int) -> None:
        """Once each. They would work while a step does, which takes `beside` bytes."""
        job, sleepers = self._job, self._sleepers
        for thread, code in list(sleepers.asleep.items()):
            work = [] if thread in sleepers.woken else self._work_of(code, frame, again=True)
            if not work or self._trials.is_inside:
                continue
            sleepers.woken.add(thread)
            at = self._unseen_sizes.test_in(thread) or work[0]
            job.gaps.set(thread, "unreached-branch", at, "It waits in another thread.")
            step = job.framework.ballast.take([beside], 0)
            job.clock.leap(_MONTH)
            sleepers.asleep.pop(thread, None)
            end = time.monotonic() + job.session.settings.timeout / 10
            while thread.is_alive() and thread not in sleepers.asleep and time.monotonic() < end:
                time.sleep(0.01)
            job.clock.leap(-_MONTH)
            del step
            if time.monotonic() < end and not self._unseen_sizes.test_in(thread):
                job.gaps.set(thread, "unreached-branch", at, "")


def _frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
