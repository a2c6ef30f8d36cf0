"""Answers the virtual card when it asks where the script is.

The card asks before each allocation, on the allocating thread. All is read from the stack and
from autograd's state: modules get no hooks, and no tensor is touched or kept.
"""

from __future__ import annotations

import _thread
import atexit
import ctypes
import sys
import traceback
from array import array
from bisect import bisect_right
from types import FrameType
from typing import Any, Callable

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from ....protocol.kinds import NoteKind, Phase
from ....protocol.records.places import Noted
from ...runtime import tracing
from ...runtime.hide_from_compiler import hide_from_compiler, set_compiler
from ...runtime.process import let_autograd_finish
from ...runtime.session import Session
from ..sites import Sites, frames_from
from ..steps import Steps
from .landmarks import BACKWARD_CALL, MODULE_CALL, Landmarks, distributed_kind, read_landmarks
from .models import Models

Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_bool)
_graph_task = torch._C._current_graph_task_id
_next_node_number = torch._C._autograd._get_sequence_nr

# The phase of loose tensor code, by the phase before it: a loss, clipping, the next batch.
_FOLLOWED_BY: dict[Phase, Phase] = {"backward": "optimizer", "optimizer": "load"}


class Recorder:
    def __init__(self, session: Session, on_first_allocation: Callable[[], None]) -> None:
        self._session = session
        self._on_first_allocation = on_first_allocation
        self._sites = Sites(session)
        self._models = Models(session)
        peak = ctypes.c_size_t.in_dll(session.library, "willfit_peak_allocated")
        self.steps = Steps(session, lambda: peak.value)
        self._landmarks: dict[int, Landmarks] = {}
        self._loose_phases: dict[tuple[int, bool], Phase] = {}
        self._phase: Phase = "load"
        self._node_number = 0
        self._trained_models: set[str] = set()
        # The module that made each run of autograd nodes, to name it again in backward.
        self._first_nodes = array("Q")
        self._node_modules: list[str] = []
        self._task, self._caller = -1, 0
        self._last_node: tuple[object, int] = None, 0
        self._allocated = self._failed = False
        self.on_allocation: Callable[[list[FrameType]], None] = lambda frames: None

    def start(self) -> bool:
        hide_from_compiler(self._locate)
        hide_from_compiler(self._after_optimizer_step)
        self._callback = Callback(self._locate)
        watch = self._session.library.willfit_watch_torch
        watch.restype = ctypes.c_bool
        register_optimizer_step_post_hook(self._after_optimizer_step)
        atexit.register(self._finish)
        return bool(watch(self._callback))

    def _finish(self) -> None:
        self._session.library.willfit_watch_torch(None)
        if self._allocated and not self._models.surveyed:
            self._models.survey()
        if self._task != -1:
            let_autograd_finish()

    def note(self, kind: NoteKind) -> None:
        """Record that the caller's caller did something that the analysis must know."""
        if not torch.compiler.is_dynamo_compiling():
            stack = self._sites.stack(frames_from(sys._getframe(2)))
            self._session.write(Noted(kind, self._sites.site(stack, self._phase)))

    def _after_optimizer_step(self, optimizer: Any, *arguments: object) -> None:
        if not torch.compiler.is_dynamo_compiling():
            if not self.steps.is_scouted:
                self._models.stepped(optimizer)
            self.steps.updated()
            self._phase = "load"

    def _locate(self, allocating: bool) -> int:
        paused, compiling = tracing.on_call and tracing.pause(), set_compiler(None)
        try:
            frames = frames_from(sys._getframe().f_back)
            if allocating and not self._allocated:
                self._allocated = True
                self._on_first_allocation()
            if _graph_task() != -1:
                site, phase = self._backward_site(frames), "backward"
            else:
                site, phase = self._forward_site(frames, allocating)
            if allocating and not self.steps.is_paused:
                self.steps.allocated(site, phase not in ("backward", "optimizer"))
                self.on_allocation(frames)
            return site
        except Exception:
            if not self._failed:
                self._session.write(Noted("probe-error", detail=traceback.format_exc()))
            self._failed = True
            return 0
        finally:
            set_compiler(compiling)
            if paused:
                tracing.resume(paused)

    def _forward_site(self, frames: list[FrameType], allocating: bool) -> tuple[int, Phase]:
        stack = self._sites.stack(frames)
        landmarks = self._landmarks.get(stack)
        if landmarks is None:
            landmarks = self._landmarks[stack] = read_landmarks(frames)
        if not allocating:
            return self._sites.site(stack, landmarks.phase or self._phase), self._phase
        module = ""
        if landmarks.outer_call is not None:
            self._enter_model(frames[landmarks.outer_call], stack, landmarks)
            module = self._models.name(frames[landmarks.inner_call].f_locals["self"])
        node_number = _next_node_number()
        made_node, self._node_number = node_number != self._node_number, node_number
        if made_node and (not self._node_modules or self._node_modules[-1] != module):
            self._first_nodes.append(max(node_number - 1, 0))
            self._node_modules.append(module)
        phase = landmarks.phase or (self._phase if module else self._loose_phase(stack, made_node))
        return self._sites.site(stack, phase, module, kind=landmarks.kind), phase

    def _enter_model(self, call: FrameType, stack: int, landmarks: Landmarks) -> None:
        # A frame may not be kept, and its id is soon reused, so it is marked instead.
        if not call.f_trace_lines:
            return
        call.f_trace_lines = False
        self.steps.passes += 1
        if not self._models.surveyed:
            self._models.survey()
        if self._phase == "backward" and self._models.stepped_unheard():
            self.steps.updated()
        model = call.f_locals["self"]
        name = self._models.name(model)
        learning = torch.is_grad_enabled() or landmarks.in_function
        if getattr(model, "training", True):
            self._trained_models.add(name)
        elif name in self._trained_models:
            learning = False
        self._phase = "forward" if learning else "evaluation"
        if torch.is_grad_enabled() and not getattr(model, "training", True):
            site = self._sites.site(stack, self._phase)
            self._session.write(Noted("eval-with-grad", site, str((landmarks.outer_call or 0) + 1)))
        if not learning and not self._models.has_optimizer:
            self.steps.inferred((self._sites.stack(frames_from(call)), name))

    def _loose_phase(self, stack: int, made_node: bool) -> Phase:
        """Outside any module, a line keeps the phase in which it first ran."""
        key = stack, torch.is_grad_enabled()
        phase = self._loose_phases.get(key)
        if phase is None:
            if made_node and key[1] and self._phase != "evaluation":
                self._phase = "forward"
            phase = self._loose_phases[key] = _FOLLOWED_BY.get(self._phase, self._phase)
        return phase

    def _backward_site(self, frames: list[FrameType]) -> int:
        if _graph_task() != self._task:
            self._begin_backward()
        self._phase = "backward"
        node = torch._C._current_autograd_node()
        if frames or node is None:
            return self._site_in_node(node, frames)
        # One node may allocate thousands of times, as a grouped convolution's does.
        key = node._sequence_nr(), self._task, id(type(node)), torch.is_grad_enabled()
        if key != self._last_node[0]:
            self._last_node = key, self._site_in_node(node, frames)
        return self._last_node[1]

    def _site_in_node(self, node: Any, frames: list[FrameType]) -> int:
        module = ""
        call = next((frame for frame in frames if frame.f_code is MODULE_CALL), None)
        if call is not None:
            module = self._models.name(call.f_locals["self"])
        elif any(frame.f_code is BACKWARD_CALL for frame in frames):
            pass  # a graph made within backward, whose nodes are numbered apart
        elif node is not None and node._sequence_nr() <= self._node_number:
            index = bisect_right(self._first_nodes, node._sequence_nr())
            module = self._node_modules[index - 1] if index else ""
        return self._sites.site(
            self._sites.stack(frames),
            "backward",
            module,
            operation=node.name() if node is not None else "",
            # Recomputation and double backward build a graph of their own.
            kind=distributed_kind(frames) or ("activations" if torch.is_grad_enabled() else ""),
            caller=self._caller,
        )

    def _begin_backward(self) -> None:
        first = self._task == -1
        self._task = _graph_task()
        # Autograd's own thread has no Python stack; the one that waits for it has.
        tops = sys._current_frames()
        del tops[_thread.get_ident()]  # this very frame: the cycle would keep its callers' tensors
        waiting = [top for top in tops.values() if top.f_code is BACKWARD_CALL]
        self._caller = self._sites.stack(frames_from(waiting[0])) if waiting else 0
        self.steps.training_began()
        if first and not self._models.has_optimizer:
            self._models.survey()
        if not self._models.has_optimizer:
            self.steps.updated()
