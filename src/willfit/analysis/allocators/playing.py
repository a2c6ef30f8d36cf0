"""Plays requests through the model of an allocator."""

from dataclasses import dataclass

from willfit.analysis.allocators.model import Allocator, Block
from willfit.analysis.allocators.requests import ABANDON, EMPTY, HOLD, ScratchUse, Table


@dataclass(frozen=True)
class Outcome:
    peak_reserved: int
    failed_at: int | None = None  # a position in the stage's events


def play(allocator: Allocator, requests: Table, scratch: Table) -> Outcome:
    uses = {row[0]: ScratchUse(*row) for row in scratch.tolist()}
    blocks: dict[int, Block] = {}
    lean: set[int] = set()
    position = -1
    for name, size, stream in zip(*requests.T.tolist(), strict=True):
        if name == ABANDON:
            allocator.abandon(-size)
            continue
        position += 1
        if position in uses:
            _convolve(allocator, uses[position], lean)
        if name == EMPTY:
            allocator.empty_cache()
        elif name < 0:
            if not allocator.hold_privately(size, name == HOLD):
                return Outcome(allocator.peak_reserved, position)
        elif size < 0:
            allocator.free(blocks.pop(name))
        elif block := allocator.allocate(size, stream):
            blocks[name] = block
        else:
            return Outcome(allocator.peak_reserved, position)
    return Outcome(allocator.peak_reserved)


def _convolve(allocator: Allocator, use: ScratchUse, lean: set[int]) -> None:
    """As in aten/src/ATen/native/cudnn/Conv_v8.cpp.

    A shape keeps its engine until that engine's workspace is refused, and then moves to a leaner
    one for good.
    """
    if use.trial:
        # Only engines that fit in what is free are tried, and the cache is emptied afterwards.
        if use.trial <= allocator.limit - allocator.reserved:
            _borrow(allocator, use.trial, use.stream)
        allocator.empty_cache()
    wanted = use.preferred and use.convolution not in lean
    if wanted and not _borrow(allocator, use.preferred, use.stream):
        lean.add(use.convolution)


def _borrow(allocator: Allocator, size: int, stream: int) -> bool:
    block = allocator.allocate(size, stream)
    if block:
        allocator.free(block)
    return block is not None
