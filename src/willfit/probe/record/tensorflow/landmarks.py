"""What a stack says by itself, from the TensorFlow and Keras functions that are on it."""

from __future__ import annotations

import re
from typing import NamedTuple

from ....protocol.kinds import MaybePhase
from ..bfc.traces import Trace

_BACKWARD = re.compile(r"/(gradients_util|imperative_grad)\.py$")
_OPTIMIZER = re.compile(
    r"keras/.*(/optimizers?/|optimizer\.py$)|/optimizer_v2/|/training/(optimizer|slot_creator)\.py$"
)
_LOADING = {
    *("_init_from_args", "add_weight", "add_variable", "get_variable"),
    *("load_weights", "load_model", "set_weights", "restore"),
}
_SAVING = {"save", "save_weights", "save_model", "get_weights"}


class Landmarks(NamedTuple):
    phase: MaybePhase  # empty if the stack does not tell
    in_optimizer: bool


def read_landmarks(trace: Trace) -> Landmarks:
    """The innermost landmark wins."""
    phases = [_phase_of(file, function) for file, _, function in trace]
    return Landmarks(next(filter(None, phases), ""), "optimizer" in phases)


_phases: dict[tuple[str, str], MaybePhase] = {}


def _phase_of(file: str, function: str) -> MaybePhase:
    if (file, function) not in _phases:
        phase: MaybePhase = (
            "load" if function in _LOADING else "save" if function in _SAVING else ""
        )
        if _OPTIMIZER.search(file):
            phase = "optimizer"
        _phases[file, function] = "backward" if _BACKWARD.search(file) else phase
    return _phases[file, function]
