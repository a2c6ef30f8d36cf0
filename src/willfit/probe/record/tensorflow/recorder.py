"""Says where each of TensorFlow's operations comes from: the line, the layer and the phase."""

from __future__ import annotations

import sys
import weakref
from types import FrameType
from typing import Any, Callable, NamedTuple

from ....protocol.kinds import Phase
from ...runtime.frames import variables_of
from ...runtime.session import Session
from ..bfc.assignment import Buffer
from ..bfc.recorder import Recorder, run_model
from ..bfc.traces import Trace
from ..bfc.xla import Programs
from ..sites import frames_from
from .graphs import Graphs, is_gradient, layer_of, trace_of
from .landmarks import Landmarks, read_landmarks

_LAYER_FILES = ("/layers/layer.py", "/engine/base_layer.py")
_VARIABLES = ("VariableV2", "VarHandleOp")


class Origin(NamedTuple):
    site: int
    in_optimizer: bool


class GraphCall(NamedTuple):
    graph: Any
    stack: int
    phase: Phase  # of what no landmark explains
    origins: dict[str, Origin]


class TensorFlowRecorder(Recorder):
    def __init__(self, session: Session, programs: Programs) -> None:
        super().__init__(session, "tensorflow")
        self.graphs, self._programs = Graphs(), programs
        self.call: GraphCall | None = None
        self.on_inputs: Callable[[Any, list[Any]], list[Any]] = lambda graph, tensors: tensors
        self.is_compiled = False  # whether XLA has had a part in the present call
        self._origins: weakref.WeakKeyDictionary[Any, dict[int, dict[str, Origin]]]
        self._origins = weakref.WeakKeyDictionary()
        self._stacks: dict[int, tuple[Landmarks, int | None]] = {}
        self._traced: dict[Trace, tuple[Landmarks, int]] = {}
        self._taping: Callable[[], bool] = lambda: False

    def ask_tapes_with(self, is_taping: Callable[[], bool]) -> None:
        self._taping = is_taping

    def run(self, graph: Any, trains: bool, function: Any, arguments: Any, keywords: Any) -> Any:
        """Run a graph, for a function or a session."""
        if self.call or not self.is_on_scripts_thread:
            return function(*arguments, **keywords)
        self.guarded(self._begin, graph, trains)
        try:
            return run_model(function, arguments, keywords)
        finally:
            self.guarded(self._end)

    def _begin(self, graph: Any, trains: bool) -> None:
        self.catch_up()
        frames = frames_from(sys._getframe())
        stack = self.sites.stack(frames)
        learns = trains or self._taping()
        phase: Phase = self._read(stack, frames)[0].phase or ("forward" if learns else "evaluation")
        self.call_site = self.sites.site(stack, phase)
        self.call = GraphCall(
            graph, stack, phase, self._origins.setdefault(graph, {}).setdefault(stack, {})
        )
        if phase in ("forward", "evaluation") and self.has_card:
            self.steps.called(self.call_site, trains)

    def _end(self) -> None:
        try:
            if self.is_compiled:
                self._programs.open_new(self._site_of_buffer)
        finally:
            self.call, self.call_site, self.is_compiled = None, 0, False
        self.catch_up()

    def origin(self, node: Any) -> Origin:
        call = self.call
        if call is not None:
            if node.name not in call.origins:
                call.origins[node.name] = self._origin_in(call, node.name, node.op)
            return call.origins[node.name]
        frames = frames_from(sys._getframe())
        if not frames:  # a thread of TensorFlow's that works for the script's
            frames = frames_from(sys._current_frames().get(self.thread))
            return self._eager_origin(frames, node.op)[0]
        self.session.on_eager_work()
        self.catch_up()
        origin, phase = self._eager_origin(frames, node.op)
        if phase == "forward":
            self.steps.reached(origin.site)
        return origin

    def is_optimizer_variable(self, name: str) -> bool | None:
        """None unless the graph that is running made a variable of this name."""
        operation = self.call and self.graphs.operation(self.call.graph, name)
        if operation is None or operation.type not in _VARIABLES:
            return None
        return read_landmarks(trace_of(operation)).in_optimizer

    def site_of(self, frames: list[FrameType]) -> int:
        return self._eager_origin(frames, "")[0].site

    def _origin_in(self, call: GraphCall, name: str, kind: str) -> Origin:
        operation = self.graphs.operation(call.graph, name)
        trace = trace_of(operation) if operation is not None else ()
        if trace not in self._traced:
            outside = tuple(line for line in trace if "/tensorflow/python/" not in line[0])
            self._traced[trace] = read_landmarks(trace), self.traces.stack(outside)
        landmarks, stack = self._traced[trace]
        phase: Phase = "backward" if is_gradient(name) else landmarks.phase or call.phase
        kind = "XLA" if kind.startswith("__") or "PartitionedCall" in kind else kind
        layer = layer_of(name) if phase != "optimizer" else ""
        site = self.sites.site(stack, phase, layer, kind, caller=call.stack)
        return Origin(site, landmarks.in_optimizer)

    def _site_of_buffer(self, buffer: Buffer) -> int:
        assert self.call
        return self._origin_in(self.call, buffer.name, buffer.operation).site

    def _eager_origin(self, frames: list[FrameType], kind: str) -> tuple[Origin, Phase]:
        stack = self.sites.stack(frames)
        landmarks, layer_call = self._read(stack, frames)
        layer = ""
        if layer_call is not None:
            with variables_of(frames[layer_call]) as names:
                layer = str(getattr(names.get("self"), "name", ""))
        phase: Phase = landmarks.phase or (
            "forward" if self._taping() else "evaluation" if layer else "load"
        )
        return Origin(self.sites.site(stack, phase, layer, kind), landmarks.in_optimizer), phase

    def _read(self, stack: int, frames: list[FrameType]) -> tuple[Landmarks, int | None]:
        """With the index of the innermost call of a layer."""
        if stack not in self._stacks:
            trace = tuple((f.f_code.co_filename, 0, f.f_code.co_name) for f in frames)
            calls = (
                index
                for index, (file, _, function) in enumerate(trace)
                if function == "__call__" and file.endswith(_LAYER_FILES)
            )
            self._stacks[stack] = read_landmarks(trace), next(calls, None)
        return self._stacks[stack]
