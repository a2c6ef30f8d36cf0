"""Scouts with PyTorch: repeated calls of a module, and an optimizer's steps, are not really made.

Whatever is new wakes the scout: a line, a call, a size, or more memory at some point than the
iterations that were run had there.
"""

from __future__ import annotations

import _thread
import ctypes
import os
import sys
from time import monotonic
from types import FrameType
from typing import Any, Hashable

import torch
from torch.optim import optimizer as optimizers

from ...record.steps import Steps
from ...record.torch.landmarks import BACKWARD_CALL
from ...runtime.session import Session
from ...values.torch.contents import Contents
from ..framework import Scout
from .remembered import DeferredWork, RememberedResult, UnknownCallError, describe

Module: Any = torch.nn.Module
_call_module, _set_attribute = Module._call_impl, Module.__setattr__
_SCOUTED_FOR_EACH_RUN = 10  # in seconds, so that what a model reads unseen shows in time
_MOST_ANSWERS = 20_000
_TOLERANCE, _TOLERANCE_OF_CARD = 0.005, 0.004  # of the peak; and of the card, for any peak


class ModuleScout(Scout):
    def __init__(self, session: Session, steps: Steps, contents: Contents) -> None:
        library = self._library = session.library
        super().__init__(ctypes.c_size_t.in_dll(library, "willfit_allocated"))
        self._session, self._steps, self._contents = session, steps, contents
        self._peak = ctypes.c_size_t.in_dll(library, "willfit_peak_allocated")
        self._blocks = ctypes.c_size_t.in_dll(library, "willfit_blocks")
        self.is_possible = session.skips and session.gpus == 1
        self._deferred = DeferredWork(_call_module)
        self._answers: dict[Hashable, RememberedResult] = {}
        self._spoiled: set[int] = set()  # modules, by identity
        self._levels: dict[Hashable, int] = {}
        self._hooks: list[Any] = []
        self._hidden: dict[Any, Any] = {}  # the parameter groups of an optimizer that is stepping
        self._thread = self._state = self._rest = self._iterations = self._first_step = 0
        self._call: Any = None  # the module that is really being called
        self._requests = 0  # a hash of those made in that call
        self._changed_at, self._seconds_run = 0.0, 0.0
        self._has_deferred = False
        os.register_at_fork(after_in_child=self._leave_deferred_to_parent)

    def _leave_deferred_to_parent(self) -> None:
        self.is_on = self._has_deferred = False

    def level(self) -> int:
        return int(self._allocated.value + (self._deferred.balance() if self.is_on else 0))

    def iteration_begins(self, may_scout: bool) -> None:
        now, self._rest = monotonic(), self._rest - 1
        is_due = now - self._changed_at > max(0.5, _SCOUTED_FOR_EACH_RUN * self._seconds_run)
        if not (may_scout and self.is_possible) or (self.is_on and is_due):
            self.wake(rest=1)
        elif not self._hooks:
            self._arm()
        elif self.is_on:
            self._iterations += 1
        elif self._rest <= 0 and self._answers:
            self._seconds_run, self._changed_at = min(now - self._changed_at, 3.0), now
            self._session.write("scouting")
            self._iterations, self._first_step, self.is_on = 1, self._steps.number, True
            self._steps.set_scouted(True)
            self._library.willfit_hold_lines()
            self._has_deferred = True

    def _arm(self) -> None:
        utilities = sys.modules.get("torch._dynamo.utils")
        has_compiled = utilities is not None and bool(utilities.counters["frames"])
        if has_compiled or self._session.plan or self._session.studies or self._contents.has_graphs:
            self.is_possible = False
            return

        def call_or_remember(module: Any, *arguments: Any, **keywords: Any) -> Any:
            if self._call is not None or _thread.get_ident() != self._thread:
                return _call_module(module, *arguments, **keywords)
            key = self._signature(module, arguments, keywords)
            if key is None:  # then the modules inside it are remembered
                return _call_module(module, *arguments, **keywords)
            self._arrive(key)
            self._call, self._requests = module, 0
            try:
                if self.is_on:
                    return self._deferred.answer(self._answers[key], arguments, keywords)
                before = self._traces(module)
                result = _call_module(module, *arguments, **keywords)
                self._learn(key, before, result, (arguments, keywords))
                return result
            finally:
                self._call = None

        def set_attribute(module: Any, name: str, value: Any) -> None:
            old, new = (_identity(each) for each in (vars(module).get(name), value))
            if old != new:
                self._state ^= hash((id(module), name, old)) ^ hash((id(module), name, new))
                self.spoil()
            _set_attribute(module, name, value)

        Module._call_impl, Module.__setattr__ = call_or_remember, set_attribute
        self._thread, self._rest, self._changed_at = _thread.get_ident(), 2, monotonic()
        self._hooks = [
            optimizers.register_optimizer_step_pre_hook(self._before_step),
            optimizers.register_optimizer_step_post_hook(self._after_step),
        ]

    def _signature(self, module: Any, arguments: Any, keywords: Any) -> Hashable:
        weights = self._deferred.weights_of(module)
        if id(module) in self._spoiled or not weights:
            return None
        try:
            given = describe((arguments, keywords))
        except UnknownCallError:
            return None
        modes = torch.is_grad_enabled(), torch.is_autocast_enabled(), self._state
        trained = hash(tuple([weight.requires_grad for weight in weights]))
        key = id(module), modes, torch.get_autocast_dtype("cuda"), trained, given
        if self.is_on and key not in self._answers:
            self.wake()
        return key

    def _traces(self, module: Any) -> tuple[int, int, Hashable]:
        """The first two grow by what a call leaves on the card. The last must not change."""
        held = [
            v for each in module.modules() for v in vars(each).values() if type(v) in (list, dict)
        ]
        others = self._contents.reads, self._contents.selections, sum(map(len, held))
        return self._allocated.value, self._blocks.value, others

    def _learn(self, key: Hashable, before: Any, result: Any, inputs: Any) -> None:
        module, earlier = self._call, self._answers.get(key)
        after = self._traces(module)
        try:
            answer = RememberedResult(
                module, result, inputs, after[0] - before[0], after[1] - before[1]
            )
        except UnknownCallError:
            return self.spoil()
        answer.requests = self._requests
        if after[2] != before[2] or (earlier and earlier.requests != answer.requests):
            self.spoil()
        elif len(self._answers) < _MOST_ANSWERS and id(module) not in self._spoiled:
            self._answers[key] = answer

    def spoil(self) -> None:
        if self._call is not None:
            self._spoiled.add(id(self._call))

    def allocating(self, request: int) -> None:
        if not self._hooks or torch._C._current_graph_task_id() != -1:
            return
        if _thread.get_ident() != self._thread:
            self._stop()  # the script's thread does the deferred work, at its next call
        elif self._call is None:
            self._arrive(request)
        elif not self.is_on:
            self._requests = hash((self._requests, request))

    def model_is_called(self, frame: FrameType) -> None:
        if frame.f_code is BACKWARD_CALL:
            names = frame.f_locals
            # Gradients of gradients, or of chosen tensors, need the real graph.
            if not names["kwargs"].get("accumulate_grad") or any(names["args"][2:4]):
                self.is_possible = False
                self.forget()
            self._arrive("backward")

    def model_returns(self, frame: FrameType) -> None:
        if frame.f_code is BACKWARD_CALL and self._hooks and not self.is_on:
            self._deferred.note_gradients()

    def _arrive(self, point: Hashable) -> None:
        if not self.is_on:
            self.wake()
        level, known = self.level(), self._levels.get(point, -(1 << 60))
        room, peak = self._session.available, self._peak.value
        tolerance = max(_TOLERANCE * peak, min(_TOLERANCE_OF_CARD * room, (room - peak) / 1000))
        if self.is_on and level > known + tolerance:
            self.wake()
        if not self.is_on and self._hooks:
            self._levels[point] = max(known, self._allocated.value)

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
        gradients, self._rest = self._deferred.drop_spare_gradients(), rest
        self._stop()
        self._session.write("kind", "gradients", gradients)
        call, self._call, self._has_deferred = self._call, self, False
        self._library.willfit_locate_again()
        self._deferred.settle()
        self._call = call

    def _stop(self) -> None:
        if self.is_on:
            self.is_on, self._changed_at = False, monotonic()
            self._steps.set_scouted(False)
            self._library.willfit_release_lines()
            self._session.write(
                "scouted", self._iterations - 1, self._steps.number - self._first_step
            )

    def forget(self) -> None:
        self.wake()
        for hook in self._hooks:
            hook.remove()
        if self._hooks:
            Module._call_impl, Module.__setattr__ = _call_module, _set_attribute
            self._hooks, self._answers, self._levels = [], {}, {}
            self._deferred.forget()


def _identity(value: Any) -> Hashable:
    return value if isinstance(value, (int, float, str, type(None))) else id(value)
