"""Records of what a process takes of its GPUs, whichever allocator asks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..kinds import ConvolutionPass


class Held(NamedTuple):
    """Bytes taken from the driver, by the framework's allocator and by anything else."""

    time: float
    pooled: int
    direct: int


class DirectRefused(NamedTuple):
    wanted: int


class Managed(NamedTuple):
    bytes: int


class ConvolutionRun(NamedTuple):
    computes: ConvolutionPass
    element_bytes: int
    channels_last: int
    input: Sequence[int]
    weight: Sequence[int]
    output: Sequence[int]
    stride: Sequence[int]


class OnGpu(NamedTuple):
    """The records that follow are about this one."""

    gpu: int


class GpusChosen(NamedTuple):
    """By CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER."""

    is_set: int
    visible: str
    order: str


class GpusCounted(NamedTuple):
    """The script has asked how many there are."""


class RankJoined(NamedTuple):
    number: int
    world: int
    running: int
    on_machine: int


class CommunicatorsAlive(NamedTuple):
    gpu: int
    communicators: Sequence[tuple[int, int]]  # the size and the peers of each
