"""Notes that the job asks how many GPUs there are: with more, it might use others."""

from __future__ import annotations

import sys
from typing import Callable

import torch

from ....protocol.records.card import GpusCounted
from ...runtime.patching import wrap
from ...runtime.session import Session

# PyTorch asks for its own books, but these modules ask on the job's behalf.
_PASSING_ON = ("torch._utils", "torch.accelerator", "torch.nn.parallel")


def watch_gpu_count(session: Session) -> None:
    noted: list[bool] = []

    def count(original: Callable[[], int]) -> int:
        if not noted and not torch.compiler.is_compiling():
            caller = sys._getframe(2).f_globals.get("__name__", "")
            if not caller.startswith(("torch.", "_willfit.")) or caller.startswith(_PASSING_ON):
                noted.append(True)
                session.write(GpusCounted())
        return original()

    wrap(torch.cuda, "device_count", count)
