"""What a stack says by itself, from the PyTorch functions that are on it."""

from __future__ import annotations

import re
from types import FrameType
from typing import NamedTuple

import torch

from ....protocol.kinds import MaybePhase

# This frame's locals are only its arguments, so reading them prolongs no tensor's life.
MODULE_CALL = torch.nn.Module._wrapped_call_impl.__code__
BACKWARD_CALL = torch.autograd.graph._engine_run_backward.__code__

_SAVING = {"save", "save_pretrained", "save_file", "save_checkpoint", "save_model", "state_dict"}
_LOADING = {"load", "from_pretrained", "load_file", "load_state_dict"}
_ENGINES = ("torch.distributed.fsdp.", "torch.distributed._composable.fsdp.", "torch.nn.parallel.")
_GATHERS = re.compile(r"(?<!re)unshard(?!ed_grad)|all_gather|^replicate$")
_REDUCERS = {"foreach_reduce", "_reduce_grad"}
_MAKE_BUCKETS = {"_pre_forward", "_ddp_init_helper"}


class Landmarks(NamedTuple):
    phase: MaybePhase
    kind: str
    inner_call: int
    outer_call: int | None
    in_function: bool  # a custom autograd function, where gradients only seem to be off


def read_landmarks(frames: list[FrameType]) -> Landmarks:
    """Frames come innermost first, and the innermost landmark wins."""
    calls = [index for index, frame in enumerate(frames) if frame.f_code is MODULE_CALL]
    phase: MaybePhase = ""
    kind, in_function = distributed_kind(frames), False
    for index, frame in enumerate(frames):
        module, function = str(frame.f_globals.get("__name__")), frame.f_code.co_name
        in_function |= module == "torch.autograd.function" and function == "apply"
        if phase or (calls and index >= calls[0]):
            continue
        if _makes_weights(module, function):
            phase, kind = "load", kind or "weights"
        elif module == "torch.optim.optimizer" and function == "wrapper":
            # A closure runs the forward pass inside step(), with gradients on again.
            phase = "" if torch.is_grad_enabled() and _in_closure(frames[:index]) else "optimizer"
        elif function in _SAVING:
            phase = "save"
        elif function in _LOADING:
            phase = "load"
    return Landmarks(phase, kind, calls[0] if calls else 0, max(calls, default=None), in_function)


def distributed_kind(frames: list[FrameType]) -> str:
    """Whether DDP or FSDP allocates for its own ends."""
    kind = ""
    for frame in frames:
        module, function = str(frame.f_globals.get("__name__")), frame.f_code.co_name
        if frame.f_code is MODULE_CALL or not module.startswith("torch."):
            break
        if function == "_to_kwargs":  # they move the batch to the card
            return ""
        if module.startswith(_ENGINES):
            if _GATHERS.search(function):
                return "gathered"
            is_ddps = module.endswith(".distributed") and function in _MAKE_BUCKETS
            kind = "communication" if is_ddps or function in _REDUCERS else kind
    return kind


def _makes_weights(module: str, function: str) -> bool:
    if module.startswith("torch.nn.modules."):
        return function in ("_apply", "__init__", "flatten_parameters")
    return module == "torch.nn.parameter" and function == "__deepcopy__"


def _in_closure(inner_frames: list[FrameType]) -> bool:
    return any("closure" in frame.f_code.co_varnames for frame in inner_frames[1:])
