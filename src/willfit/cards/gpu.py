"""One of this machine's GPUs, and the variables by which a process picks among them."""

import os
from dataclasses import dataclass

from willfit.errors import UsageError


class UnreadableCardError(UsageError):
    """There seems to be a card, but neither nvidia-smi nor CUDA describes it."""


@dataclass(frozen=True)
class Gpu:
    label: str  # such as "GPU 1"
    name: str
    uuid: str
    total_bytes: int
    free_bytes: int
    capability: tuple[int, int]
    driver: str
    is_virtual: bool  # willfit's own card stands in for it
    multiprocessors: int = 0  # known only if CUDA was asked, and the total is then CUDA's too


@dataclass(frozen=True)
class GpuSelection:
    visible: str | None  # CUDA_VISIBLE_DEVICES
    order: str  # CUDA_DEVICE_ORDER

    @classmethod
    def exported(cls) -> "GpuSelection":
        return cls(os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("CUDA_DEVICE_ORDER", ""))

    def environment(self) -> dict[str, str]:
        own = {"CUDA_VISIBLE_DEVICES": self.visible, "CUDA_DEVICE_ORDER": self.order or None}
        return {name: text for name, text in {**os.environ, **own}.items() if text is not None}
