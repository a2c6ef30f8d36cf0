"""Follows the script line by line, and tells each loop that runs the model what it meets.

Nothing is rewritten, so tracebacks, bytecode caches and what torch.compile sees stay as they are.
"""

from __future__ import annotations

import atexit
import ctypes
import inspect
import os
import sys
import threading
import traceback
from time import monotonic
from types import CodeType, FrameType
from typing import Any, Callable

from ...record.steps import Steps
from ...runtime import tracing
from ...runtime.callers import FRAMEWORKS, package_of, program_of, script_frames
from ...runtime.session import Session
from ..background import Background
from ..clock import Clock, Sleepers
from ..dataflow.graph import Dataflow, StatementFacts
from ..dataflow.syntax import Statement, statements_of
from ..dataflow.terms import MADE_UP
from ..fingerprints import NOTABLY
from ..framework import FrameworkAdapter
from ..gaps import Gaps
from ..jump.growth import MemoryGrowth
from ..jump.jumps import Jumps
from ..loop import IterationStart, Loop
from ..side_trials.runner import SideTrials
from ..side_trials.sides import Sides
from ..unseen_sizes import UnseenSizes
from .frame_tracer import FrameTracer
from .own_statements import assess, meet_own
from .packages import counts_in_model, ownership

# Following begins at whichever comes first, so that the shortest jobs are spared it.
_FIRST_STEP, _FIRST_PASS = 2, 12
_ITERATIONS_INSIDE = 8  # after which a loop may be scouted in a new regime of the one around it
_SECONDS_TO_NAME = 5.0


class LoopTracer:
    def __init__(
        self,
        session: Session,
        steps: Steps,
        framework: FrameworkAdapter,
        clock: Clock,
        sleepers: Sleepers,
    ) -> None:
        self.session, self.steps, self.framework, self.clock = session, steps, framework, clock
        self.allocated, self.peak, self._request = (
            ctypes.c_size_t.in_dll(session.library, "willfit_" + name)
            for name in ("allocated", "peak_allocated", "request_size")
        )
        self.scout, self.dataflow, self.gaps = framework.scout, Dataflow(), Gaps(session)
        self.jumps, self.unseen_sizes = Jumps(self), UnseenSizes(self)
        self.sides, self.trials = Sides(self), SideTrials(self)
        self.background = Background(self, sleepers)
        self.running: list[tuple[Loop, FrameTracer]] = []  # outermost first
        self.in_model = self.has_failed = self._has_looked = False
        self.novelties = 0  # iterations that asked for something new
        self.next_action: Callable[[], Any] | None = None  # of the script's, so not to be guarded
        self._model_calls = set(map(id, framework.model_calls))
        self.loops: dict[tuple[Statement, Loop | None], Loop] = {}
        # By identity, since code is hashed anew each time. It is kept, so that no id is used again.
        self._owners: dict[int, tuple[bool | None, CodeType]] = {}
        self.packages_at_work: set[str | None] = set()
        self._thread = 0
        self._named_at = monotonic()
        for function in tracing.trace_call, tracing.FrameTrace.__call__:
            framework.hide(function)
        session.on_made_up_value.append(lambda: self.guarded(self._see_made_up_value))

    def allocating(self, frames: list[FrameType]) -> None:
        """Called before each allocation, on any thread."""
        request = self._request.value
        self.scout.allocating(request)
        self.requested(frames, request, self.allocated.value + request)

    def requested(self, frames: list[FrameType], request: int, allocated: int) -> None:
        """`allocated` includes the request."""
        if not self._thread:
            is_long = self.steps.number >= _FIRST_STEP or self.steps.passes >= _FIRST_PASS
            if is_long or (self.steps.passes and self._is_outside_loops(frames)):
                self.guarded(self._start, frames)
            return
        if self._thread == threading.get_ident() and sys.gettrace() is not tracing.trace_call:
            self._check_tracing()
        self.framework.ballast.release()
        if self.running and not self.scout.is_on:
            for loop, _ in self.running:
                loop.fingerprints.peak = max(loop.fingerprints.peak, allocated - loop.before.level)
            self.running[-1][0].fingerprints.requests.add(request)

    def _is_outside_loops(self, frames: list[FrameType]) -> bool:
        """Then the first call's result may be tested before there is any step to wait for."""
        if self._has_looked or any("/_dynamo/" in each.f_code.co_filename for each in frames):
            return False
        self._has_looked = True
        own = [each for each in frames if package_of(each.f_code.co_filename) == ""]
        last = (
            statements_of(each.f_code.co_filename, True).get(each.f_lineno) for each in own[-1:]
        )
        return any(each and not each.loops for each in last) and len(own) == 1

    def _check_tracing(self) -> None:
        if not (self.has_failed or tracing.untraced.depth):
            self.gaps.note("unwatched")
            self.stop()

    def _start(self, frames: list[FrameType]) -> None:
        if not frames or not self.framework.may_start() or self.has_failed:
            return
        if not tracing.is_available():
            self.gaps.note("unwatched")
            self.has_failed = True
            return
        calls = [i for i, frame in enumerate(frames) if id(frame.f_code) in self._model_calls]
        frames = frames[max(calls, default=-1) + 1 :]
        self._thread, self.dataflow.program = threading.get_ident(), program_of(frames)
        tracing.on_call = self._on_call
        for frame in reversed(frames):
            self._follow(frame, is_running=True)
        tracing.begin()
        os.register_at_fork(after_in_child=lambda: None if self.session.is_trial else self.stop())
        atexit.register(self._finish)  # Python goes on tracing while it takes its modules apart

    def _finish(self) -> None:
        if not self.has_failed:
            self.guarded(self.background.wake_sleepers, sys._getframe(), 0)
            self.guarded(self.report)
        self.stop()

    def stop(self) -> None:
        self.has_failed, tracing.on_call = True, None
        self.scout.forget()
        self.running.clear()
        self.jumps.counters.clear()
        self.jumps.sources.held.clear()

    def report(self) -> None:
        self.sides.report()
        self.unseen_sizes.report(list(self.loops.values()))
        self.framework.datasets.report()

    def _on_call(self, frame: FrameType) -> None:
        code = id(frame.f_code)
        if not self.in_model and code in self._model_calls:
            self.in_model = True
            self.guarded(self._enter_model, frame)
            # The recorder marks this frame by turning its lines off; only its return matters here.
            tracing.listen(frame, self._until_return)
        elif self._owners.get(code, (True,))[0] is not None and frame.f_trace is None:
            self._follow(frame, is_running=False)

    def _until_return(self, frame: FrameType, event: str, argument: Any) -> bool:
        self.in_model = event != "return"
        if not self.in_model:
            self.scout.model_returns(frame)
        return self.in_model

    def _follow(self, frame: FrameType, is_running: bool) -> None:
        code = frame.f_code
        if id(code) not in self._owners:
            self._owners[id(code)] = ownership(code, self.dataflow.program), code
        is_own = self._owners[id(code)][0]
        if is_own is None or (self.in_model and not is_own and not counts_in_model(code)):
            return
        if is_running or code.co_flags & inspect.CO_OPTIMIZED:  # not an import or a class body
            table = statements_of(code.co_filename, is_own)
            frame_tracer = FrameTracer(
                self, table, is_own, bool(code.co_flags & inspect.CO_GENERATOR)
            )
            frame_tracer.caller = self._caller_of(frame) if is_own else None
            frame_tracer.last = table.get(frame.f_lineno) if is_running else None
            tracing.listen(frame, frame_tracer)
            for each in (
                (frame_tracer.last, *frame_tracer.last.around()) if frame_tracer.last else ()
            ):
                each.has_run = True
            if frame_tracer.last and is_own:
                frame_tracer.facts = meet_own(self, frame_tracer.last, frame)

    def _caller_of(self, frame: FrameType) -> StatementFacts | None:
        """The script's own statement, unless a library other than the framework lies between."""
        outer = frame.f_back
        while outer is not None and not getattr(outer.f_trace, "listeners", None):
            if package_of(outer.f_code.co_filename) not in (None, "", *FRAMEWORKS):
                return None
            outer = outer.f_back
        frame_tracer = outer and tracing.listener_of(outer, FrameTracer)
        return frame_tracer.facts if frame_tracer else outer and self._caller_of(outer)

    def _enter_model(self, call: FrameType) -> None:
        """Every loop around a call of the model is one that might be skipped."""
        found, statements, frame = [], [], call.f_back
        while frame is not None:
            frame_tracer = tracing.listener_of(frame, FrameTracer)
            if frame_tracer and frame_tracer.last:
                statements.append(frame_tracer.last)
                self.packages_at_work.add(frame_tracer.last.package)
                loops = () if frame_tracer.is_generator else reversed(frame_tracer.last.loops)
                found += [(frame, frame_tracer, each) for each in loops]
            frame = frame.f_back
        found.reverse()
        # A loop that is known may have been entered from inside one that was not, until now.
        while any(
            a is not b[2] for a, b in zip((loop.statement for loop, _ in self.running), found)
        ):
            self.running.pop()[0].take_back()
        for frame, frame_tracer, statement in found[len(self.running) :]:
            parent = self.running[-1][0] if self.running else None
            if (statement, parent) not in self.loops:
                growth = MemoryGrowth(self.framework.ballast, self.session.available)
                self.loops[statement, parent] = Loop(statement, parent, growth)
                self.dataflow.note_loop(self.loops[statement, parent], frame)
            self.enter(self.loops[statement, parent], frame_tracer, frame)
        self.scout.model_is_called(call)
        self.trials.model_is_called(call, statements)

    def known_loop(self, statement: Statement) -> Loop | None:
        return self.loops.get((statement, self.running[-1][0] if self.running else None))

    def enter(self, loop: Loop, frame_tracer: FrameTracer, frame: FrameType) -> None:
        self.running.append((loop, frame_tracer))
        frame_tracer.hold_iterator(frame, loop.statement)
        loop.restart()
        self.begin(loop, frame)

    def begin(self, loop: Loop, frame: FrameType) -> None:
        self.close_iteration(loop)
        steps, level = self.steps, self.scout.level()
        has_kept = level > loop.highest_level + (NOTABLY - 1) * self.peak.value
        if has_kept and loop.iteration > loop.run_began:
            loop.regimes.forget_visits()  # a rare regime now begins from higher up
        loop.highest_level = level if has_kept else loop.highest_level
        counts = steps.allocations, steps.finished, self.framework.selections(), self.clock.reads
        loop.begin(IterationStart(level, *counts))
        self.framework.peers.iteration_begins(loop)
        self.trials.iteration_begins()
        if loop.is_repeating and not self.scout.is_on and not self.trials.is_inside:
            self.background.look_around(loop, frame)
        is_inside = not loop.parent or loop.parent.is_repeating
        is_inside |= loop.iteration >= loop.run_began + _ITERATIONS_INSIDE
        is_sure = not (loop.growth.needs_watching or (loop.growth.rises and loop.left == 0))
        # One that is always run to its end keeps no more than it did, or the scout wakes.
        is_sure |= loop.parent is not None and loop.parent.is_repeating and not loop.has_jumped
        if loop.fingerprints.varies and (self.scout.is_on or self.framework.peers.are_some_absent):
            self.gaps.note("varied-shapes")
        self.scout.iteration_begins(loop.is_repeating and is_inside and is_sure)

    def end_iteration(self, loop: Loop, frame: FrameType) -> None:
        if self.session.skips:
            self.jumps.consider(loop, frame)
        if monotonic() > self._named_at + _SECONDS_TO_NAME:
            self._named_at = monotonic()
            for each, _ in self.running:
                at, iterations = each.statement, each.iteration - each.skipped
                self.session.write("loop", at.where, at.code, iterations, each.seconds)

    def close_iteration(self, loop: Loop) -> None:
        if not loop.is_open:
            return
        self.novelties += loop.fingerprints.is_new
        is_upset = loop.close_iteration(self.framework.selections() > loop.before.selections)
        if is_upset and not self.trials.is_inside:
            jumped = [each for each in {loop, *dict(self.running)} if each.has_jumped_here]
            if jumped and not any(map(self.unseen_sizes.may_be_in, jumped)):
                self.revoke(loop.statement, "Sizes in this loop changed during a jump.")
        if loop.iteration > 1:  # before that, no condition is known to move
            loop.regimes.count_steps(self.steps.finished - loop.before.steps)
        cause = loop.regimes.cause()
        if cause:
            node, statement = cause.formula.node, cause.statement
            allocations = self.steps.allocations - loop.before.allocations
            where = f"{statement.file}:{node.lineno}"
            self.session.write("cause", allocations, statement.text_of(node), where)

    def leave(self, frame: FrameType, by_exhaustion: bool) -> None:
        loop, _ = self.running.pop()
        self.close_iteration(loop)
        if not by_exhaustion or loop.was_ended_by_iterator:
            loop.regimes.ended_loop()
        if not (loop.parent and loop.parent.is_repeating):
            self.scout.wake()
        if not self.running:
            self.background.wake_sleepers(frame, loop.fingerprints.highest)
            self.report()

    def meet_new(self, statement: Statement) -> None:
        statement.has_run = True
        self.scout.forget()
        self.trials.meet_new(statement)
        for loop, _ in self.running:
            loop.ran_new_line = True

    def _see_made_up_value(self) -> None:
        frames = script_frames()
        if not self._thread and any(package_of(f.f_code.co_filename) == "" for f in frames[:2]):
            self._start(frames)
        is_around_loop = False  # then its arguments were settled before the loop began
        for frame in frames:
            frame_tracer = tracing.listener_of(frame, FrameTracer)
            facts = frame_tracer and frame_tracer.facts
            if facts and not facts.read.sources:
                facts.read.sources = MADE_UP
                self.dataflow.version += 1
                if facts.tests or not is_around_loop:
                    assess(self, facts, frame)
                frame.f_trace_opcodes = facts.is_watched
            if facts:
                return
            is_around_loop |= any(frame_tracer is each for _, each in self.running)

    def revoke(self, at: Statement, why: str) -> None:
        """A jump has hidden something. The job is run again without any, if there is the time."""
        if self.trials.is_inside or self.gaps.has(at):
            return
        if self.jumps.pace.could_run_all([loop for loop, _ in self.running]):
            self.session.write("skip-failed", at.where)
            self.session.leave(0)
        self.gaps.set(at, "unseen-sizes", at, why)

    def guarded(self, action: Any, *arguments: Any) -> Any:
        """A fault of ours must not become the script's."""
        was_paused, self.steps.is_paused = self.steps.is_paused, True
        try:
            with self.framework.unseen():
                return action(*arguments)
        except Exception:
            self.session.write("probe-error", traceback.format_exc())
            self.trials.fail(traceback.format_exc())
            self.stop()
        finally:
            self.steps.is_paused = was_paused
