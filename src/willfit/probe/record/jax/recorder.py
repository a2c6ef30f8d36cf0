"""Stands around each program that JAX runs on the card."""

from __future__ import annotations

import sys
import weakref
from functools import partial
from types import FrameType
from typing import Any, Callable, NamedTuple, Sequence

import jax
from jax._src import core

from ....protocol.kinds import MaybePhase, Phase
from ....protocol.records.allocator import SeenAs, ShapeFound
from ...runtime.session import Session
from ..bfc.assignment import Buffer
from ..bfc.recorder import Recorder
from ..bfc.xla import Programs
from ..sites import frames_from
from .programs import Program, layer_of, phase_of

_LOADING = {"init", "init_with_output", "__init__", "build", "restore", "add_weight", "param"}
_SAVING = {"save", "save_weights", "save_checkpoint"}
_MAKING_WEIGHTS = {"param", "add_weight", "_initialize"}


class Landmarks(NamedTuple):
    phase: MaybePhase
    kind: str


class JaxRecorder(Recorder):
    def __init__(self, session: Session, compiled: Programs) -> None:
        super().__init__(session, "jax")
        self._compiled = compiled
        self._programs: weakref.WeakKeyDictionary[Any, Program] = weakref.WeakKeyDictionary()
        self._landmarks: dict[int, Landmarks] = {}
        self.is_model_call = self._is_differentiating = False
        # Given the program and its inputs, it returns what is then given the results.
        self.follow_values: Callable[..., Callable[[Sequence[Any]], None]] | None = None

    def site_of(self, frames: list[FrameType]) -> int:
        stack = self.sites.stack(frames)
        return self.sites.site(stack, self._read(stack, frames).phase or "load")

    def _read(self, stack: int, frames: list[FrameType]) -> Landmarks:
        if stack not in self._landmarks:
            self._landmarks[stack] = _read_landmarks(frames)
        return self._landmarks[stack]

    def differentiate(self, call: Any, function: Any, arguments: Any, keywords: Any) -> Any:
        """Outside any compiled program, a gradient is taken one operation at a time."""
        if not core.trace_state_clean() or self._is_differentiating or not self.has_card:
            return function(*arguments, **keywords)
        self.steps.called(self.site_of(frames_from(sys._getframe())), trains=True)
        self._is_differentiating = True
        try:
            results = call(function, arguments, keywords)
        finally:
            self._is_differentiating = False
        for kind, tree in ("weights", arguments[:1]), ("gradients", results[1]):
            leaves = jax.tree_util.tree_leaves(tree)
            self._tag(leaves, [kind] * len(leaves))
        return results

    def begin(self, jaxpr: Any, name: str, arguments: Sequence[Any]) -> Callable[[Any], None]:
        """Returns what to call with the results, or with None if there are none."""
        self.session.on_eager_work()
        self.catch_up()
        is_new = jaxpr not in self._programs
        if is_new:
            self._programs[jaxpr] = Program(jaxpr.jaxpr)
        program, frames = self._programs[jaxpr], frames_from(sys._getframe())
        stack = self.sites.stack(frames)
        landmarks = self._read(stack, frames)
        plain: Phase = "evaluation" if self.is_model_call else "load"
        phase: Phase = "forward" if program.trains else landmarks.phase or plain
        if self._is_differentiating:
            phase = landmarks.phase or "forward"
        site = self.sites.site(stack, phase, operation=name)
        if not self._is_differentiating and phase in ("forward", "evaluation"):
            self.steps.called(site, program.trains)
            self._tag(arguments, program.input_kinds)
        finish_values = self.follow_values(jaxpr, arguments) if self.follow_values else None
        self.call_site = site
        self.session.library.willfit_set_site(site)

        def finish(results: Sequence[Any] | None) -> None:
            self.call_site = 0
            rest = "optimizer" if program.trains else phase
            if is_new or results is None:
                self._compiled.open_new(partial(self._site_of_buffer, stack, rest))
            if results is not None:
                self._describe(results)
                self._tag(results, [kind or landmarks.kind for kind in program.result_kinds])
                if finish_values:
                    finish_values(results)
            self.catch_up()

        return finish

    def _site_of_buffer(self, caller: int, rest: Phase, buffer: Buffer) -> int:
        trace = tuple(line for line in buffer.trace if "/jax/_src/" not in line[0])
        phase, layer = phase_of(buffer.name) or rest, layer_of(buffer.name)
        stack = self.traces.stack(trace)
        return self.sites.site(stack, phase, layer, buffer.operation, caller=caller)

    def _describe(self, results: Sequence[Any]) -> None:
        for array in results:
            address = address_of(array)
            if address:
                self.session.write(ShapeFound(address, [str(array.dtype), *array.shape]))

    def _tag(self, arrays: Sequence[Any], kinds: Sequence[str]) -> None:
        for kind in filter(None, set(kinds)):
            chosen = [array for array, each in zip(arrays, kinds) if each == kind]
            self.session.write(SeenAs(kind, list(filter(None, map(address_of, chosen)))))
            self._describe(chosen if self.steps.passes <= 1 else ())


def address_of(array: Any) -> int:
    """0 unless it lies on the card. Asking waits for the work that makes it."""
    if not isinstance(array, jax.Array) or not hasattr(array, "_npy_value") or array.is_deleted():
        return 0
    devices = array.devices()
    is_on_card = len(devices) == 1 and next(iter(devices)).platform == "gpu"
    return int(array.unsafe_buffer_pointer()) if is_on_card and array.size else 0


def _read_landmarks(frames: list[FrameType]) -> Landmarks:
    functions = {frame.f_code.co_name for frame in frames}
    files = [frame.f_code.co_filename for frame in frames]
    if any("/optax/" in file or "/optimizers/" in file for file in files):
        keeps = any(name.startswith(("init", "tree_update", "add_variable")) for name in functions)
        return Landmarks("optimizer", "optimizer" * keeps)
    if any(name.startswith("backward_pass") for name in functions):
        return Landmarks("backward", "")
    phase: MaybePhase = "load" if functions & _LOADING else "save" if functions & _SAVING else ""
    return Landmarks(phase, "weights" if functions & _MAKING_WEIGHTS else "")
