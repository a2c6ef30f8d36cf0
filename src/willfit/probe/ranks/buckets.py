"""DDP replaces its first buckets as the second step begins, and the old ones may outlast that step.

NCCL's process group keeps them until its watchdog, which wakes ten times a second, has seen their
all-reduce end and another collective has begun. That race is settled here for its worst outcome.
"""

from __future__ import annotations

import inspect
from contextlib import suppress
from typing import Any, Callable

import torch

from ..runtime.patching import wrap

_KEEPS_TENSORS_SINCE = "2.8"


class OldBuckets:
    def __init__(self) -> None:
        self._held: dict[int, torch.Tensor] = {}  # by reducer

    def start(self) -> None:
        if torch.distributed.is_available() and torch.__version__ >= _KEEPS_TENSORS_SINCE:
            wrap(torch.distributed.Reducer, "_rebuild_buckets", self._rebuild)

    def _rebuild(self, rebuild: Callable[[Any], bool], reducer: Any) -> bool:
        self._held.pop(id(reducer), None)
        if not rebuild(reducer):
            return False
        model = _calling_model()
        parameters = [] if model is None else model._module_parameters
        weights = [each for each in parameters if each.requires_grad]
        if weights and weights[0].is_cuda and model.process_group.name() == "nccl":
            group, device = model.process_group, weights[0].device
            with suppress(RuntimeError):  # the default backend from 2.16 lacks it
                group._wait_for_pending_works()
            torch.distributed.all_reduce(torch.zeros(1, device=device), group=group)
            size = sum(each.numel() * each.element_size() for each in weights)
            self._held[id(reducer)] = torch.empty(size, dtype=torch.uint8, device=device)
        return True


def _calling_model() -> Any:
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "_pre_forward":
        frame = frame.f_back
    return frame and frame.f_locals["self"]
