"""Scouts with PyTorch: repeated calls of a module, and an optimizer's steps, are not really made.

Whatever is new wakes the scout: a line, a call, a size, or more memory at some point than the
iterations that were run had there.
"""

from __future__ import annotations

import _thread
import os
import sys
from time import monotonic
from types import FrameType
from typing import Any, Hashable

import torch
from torch.optim import optimizer as optimizers

from ....protocol.records.allocator import SeenAs
from ....protocol.records.coverage import ScoutingBegan
from ....protocol.records.marks import Skip
from ...record.steps import Requests, Steps
from ...record.torch.landmarks import BACKWARD_CALL
from ...runtime.session import Session
from ...values.torch.contents import Contents
from ..framework import Scout
from ..gauges import Gauges
from .call_memory import CallMemory
from .remembered import DeferredWork

Module: Any = torch.nn.Module
_call_module, _set_attribute = Module._call_impl, Module.__setattr__
_SCOUTED_FOR_EACH_RUN = 10  # in seconds, so that what a model reads unseen shows in time
_UNSEEN = -(1 << 60)  # the level at a point that no real iteration came to
_TOLERANCE, _TOLERANCE_OF_CARD = 0.005, 0.004  # of the peak; and of the card, for any peak


class _Turns:
    """Stretches of scouted iterations take turns with real ones."""

    def __init__(self) -> None:
        self._rest = 0  # the iterations still to be run before scouting
        self._changed_at = self._seconds_run = 0.0

    def iteration_begins(self) -> None:
        self._rest -= 1

    def rest(self, iterations: int) -> None:
        self._rest = iterations

    @property
    def has_rested(self) -> bool:
        return self._rest <= 0

    def has_scouted_enough(self, now: float) -> bool:
        return now - self._changed_at > max(0.5, _SCOUTED_FOR_EACH_RUN * self._seconds_run)

    def scouting_begins(self, now: float) -> None:
        self._seconds_run, self._changed_at = min(now - self._changed_at, 3.0), now

    def running_begins(self) -> None:
        self._changed_at = monotonic()


class ModuleScout(Scout):
    def __init__(self, session: Session, steps: Steps, contents: Contents) -> None:
        super().__init__(Gauges(session))
        self._session, self._steps, self._contents = session, steps, contents
        self.is_possible = session.settings.skips and session.settings.gpus == 1
        self._deferred = DeferredWork(_call_module)
        self._memory, self._turns = CallMemory(self._gauges, contents), _Turns()
        self._levels: dict[Hashable, int] = {}  # the most that real iterations had, by point
        self._hooks: list[Any] = []
        self._hidden: dict[Any, Any] = {}  # the parameter groups of an optimizer that is stepping
        self._thread = self._iterations = self._first_step = 0
        self._call: Any = None  # the module that is really being called
        self._requests = 0  # a hash of those made in that call
        self._has_deferred = False
        os.register_at_fork(after_in_child=self._leave_deferred_to_parent)

    def _leave_deferred_to_parent(self) -> None:
        self.is_on = self._has_deferred = False

    def level(self) -> int:
        return int(self._gauges.allocated.value + (self._deferred.balance() if self.is_on else 0))

    def iteration_begins(self, may_scout: bool) -> None:
        now, turns = monotonic(), self._turns
        turns.iteration_begins()
        if not (may_scout and self.is_possible) or (self.is_on and turns.has_scouted_enough(now)):
            self.wake(rest=1)
        elif not self._hooks:
            self._arm()
        elif self.is_on:
            self._iterations += 1
        elif turns.has_rested and self._memory.results:
            turns.scouting_begins(now)
            self._session.write(ScoutingBegan())
            self._iterations, self._first_step, self.is_on = 1, self._steps.number, True
            self._steps.set_scouted(True)
            self._session.library.willfit_hold_lines()
            self._has_deferred = True

    def _arm(self) -> None:
        utilities = sys.modules.get("torch._dynamo.utils")
        has_compiled = utilities is not None and bool(utilities.counters["frames"])
        if (
            has_compiled
            or self._session.settings.plan
            or self._session.settings.op_trace
            or self._contents.has_graphs
        ):
            self.is_possible = False
            return
        memory = self._memory

        def call_or_remember(module: Any, *arguments: Any, **keywords: Any) -> Any:
            if self._call is not None or _thread.get_ident() != self._thread:
                return _call_module(module, *arguments, **keywords)
            key = self._signature(module, arguments, keywords)
            if key is None:  # then the modules inside it are remembered
                return _call_module(module, *arguments, **keywords)
            self._steps.catch_up()
            self._arrive(key)
            self._call, self._requests = module, 0
            try:
                if self.is_on:
                    return self._deferred.answer(memory.results[key], arguments, keywords)
                before = memory.footprint(module)
                result = _call_module(module, *arguments, **keywords)
                self._steps.catch_up()
                memory.learn(module, key, before, (arguments, keywords), result, self._requests)
                return result
            finally:
                self._steps.catch_up()
                self._call = None

        def set_attribute(module: Any, name: str, value: Any) -> None:
            if memory.note_attribute(module, name, value):
                self.spoil()
            _set_attribute(module, name, value)

        Module._call_impl, Module.__setattr__ = call_or_remember, set_attribute
        self._thread = _thread.get_ident()
        self._turns.rest(2)
        self._turns.running_begins()
        self._hooks = [
            optimizers.register_optimizer_step_pre_hook(self._before_step),
            optimizers.register_optimizer_step_post_hook(self._after_step),
        ]

    def _signature(self, module: Any, arguments: Any, keywords: Any) -> Hashable:
        weights = self._deferred.weights_of(module)
        key = self._memory.signature(module, weights, (arguments, keywords))
        if key is not None and self.is_on and key not in self._memory.results:
            self.wake()
        return key

    def spoil(self) -> None:
        if self._call is not None:
            self._memory.spoil(self._call)

    def allocating(self, request: int) -> None:
        if not self._hooks or torch._C._current_graph_task_id() != -1:
            return
        if _thread.get_ident() != self._thread:
            self._stop()  # the script's thread does the deferred work, at its next call
        elif self._call is None:
            self._arrive(request)
        elif not self.is_on:
            self._requests = hash((self._requests, request))

    def repeated(self, requests: Requests) -> None:
        if not self._hooks or requests.is_backward or requests.thread != self._thread:
            return
        if self._call is None:
            for size, level in zip(requests.sizes, requests.levels):
                if level - size > self._levels.get(size, _UNSEEN):
                    self._levels[size] = level - size
        else:
            for size in requests.sizes:
                self._requests = hash((self._requests, size))

    @property
    def hears_each(self) -> bool:
        """Whether any allocation may have to wake it."""
        return self.is_on or self._has_deferred

    def model_is_called(self, frame: FrameType) -> None:
        if frame.f_code is BACKWARD_CALL:
            names = frame.f_locals
            # Gradients of gradients, or of chosen tensors, need the real graph.
            if not names["kwargs"].get("accumulate_grad") or any(names["args"][2:4]):
                self.give_up()
            self._arrive("backward")

    def model_returns(self, frame: FrameType) -> None:
        if frame.f_code is BACKWARD_CALL and self._hooks and not self.is_on:
            self._deferred.note_gradients()

    def _arrive(self, point: Hashable) -> None:
        if not self.is_on:
            self.wake()
        level, known = self.level(), self._levels.get(point, _UNSEEN)
        room, peak = self._session.settings.available, self._gauges.peak.value
        tolerance = max(_TOLERANCE * peak, min(_TOLERANCE_OF_CARD * room, (room - peak) / 1000))
        if self.is_on and level > known + tolerance:
            self.wake()
        if not self.is_on and self._hooks:
            self._levels[point] = max(known, self._gauges.allocated.value)

    def _before_step(self, optimizer: Any, arguments: Any, keywords: Any) -> Any:
        kind, closure = type(optimizer), keywords.get("closure", [*arguments[1:], None][0])
        if not kind.__module__.startswith("torch.optim.") or kind.__name__ == "LBFGS":
            return None

        def hide_weights() -> Any:
            loss = closure() if closure else None
            self._arrive((id(optimizer), len(optimizer.param_groups)))
            if self.is_on:
                self._hidden[optimizer], optimizer.param_groups = optimizer.param_groups, []
            return loss

        return ((optimizer,), {"closure": hide_weights}) if closure else hide_weights()

    def _after_step(self, optimizer: Any, *_: object) -> None:
        if optimizer in self._hidden:
            optimizer.param_groups = self._hidden.pop(optimizer)

    def wake(self, rest: int = 3) -> None:
        if not (self.is_on or self._has_deferred):
            return
        gradients = self._deferred.drop_spare_gradients()
        self._turns.rest(rest)
        self._stop()
        self._session.write(SeenAs("gradients", gradients))
        call, self._call, self._has_deferred = self._call, self, False
        self._session.library.willfit_locate_again()
        self._deferred.settle()
        self._steps.catch_up()
        self._call = call

    def _stop(self) -> None:
        if self.is_on:
            self.is_on = False
            self._turns.running_begins()
            self._steps.set_scouted(False)
            self._session.library.willfit_release_lines()
            iterations, steps = self._iterations - 1, self._steps.number - self._first_step
            if iterations or steps:
                self._session.write(Skip(iterations, max(0, steps), is_scouted=True))

    def forget(self) -> None:
        self.wake()
        for hook in self._hooks:
            hook.remove()
        if self._hooks:
            Module._call_impl, Module.__setattr__ = _call_module, _set_attribute
            self._hooks, self._levels = [], {}
            self._memory.forget()
            self._deferred.forget()
