"""The cell of each live block on the card. A block without one holds unknown values.

Blocks go by address. Holding a tensor, or even making a Python object of its storage, would change
when PyTorch frees or reuses it.
"""

from __future__ import annotations

import ctypes
from collections import deque
from typing import Any

import torch

from ...runtime.session import Session
from .cells import CHOSEN, GUESSED, KNOWN, Cell, Computed, Layout, Recipe, Uniform, View, extent
from .frees import Frees

_RECENT_ZEROS = 8
is_capturing = torch._C._cuda_isCurrentStreamCapturing


class Contents:
    def __init__(self, session: Session) -> None:
        library = session.library
        self._cells: dict[int, Cell] = {}
        self._frees = Frees(session)
        self._launches = ctypes.c_size_t.in_dll(library, "willfit_launches")
        self._launches_seen = 0
        self.selections = self.reads = 0  # so far: masks applied, and values read by the host
        self.has_graphs = False
        self._replayed: set[int] = set()  # what a captured graph writes, unseen, at each replay
        self._zeros: deque[tuple[int, Cell]] = deque(maxlen=_RECENT_ZEROS)

    def before_kernel(self) -> None:
        """A kernel that ran past us, such as an extension's, may have written to fresh zeros."""
        if self._zeros and self._launches.value != self._launches_seen:
            for address, cell in list(self._zeros):
                if self._cells.get(address) is cell and cell.depth == 0:
                    self._cells.pop(address, None)
            self._zeros.clear()
        self.after_kernel()

    def after_kernel(self) -> None:
        self._launches_seen = self._launches.value
        freed, has_overrun = self._frees.take()
        if has_overrun:
            self._cells.clear()
            return
        for address in freed:
            self._cells.pop(address, None)
            self._replayed.discard(address)

    def view(self, tensor: Any) -> View:
        dtype, offset, count = tensor.dtype, tensor.storage_offset(), tensor.numel()
        layout = dtype, tensor.shape, tensor.stride(), offset
        if not count:
            return View(Cell(), layout, 0, KNOWN)
        address = tensor.data_ptr() - offset * dtype.itemsize
        return self.view_at(address, layout, count, tensor.requires_grad)

    def view_at(self, address: int, layout: Layout, count: int, is_weight: bool) -> View:
        cell = self._cells.get(address)
        if cell is None:
            cell = self._cells[address] = Cell()
        elif cell.level < GUESSED:
            if _is_covered(cell, layout) and address not in self._replayed:
                if type(cell) is Uniform:
                    cell.depth = 1  # in use, so not an output that awaits its kernel
                # Training moves weights, so their present values say little about the job.
                return View(cell, layout, count, GUESSED if is_weight else cell.level)
            cell = Cell()
        return View(cell, layout, count, CHOSEN if layout[0] is torch.bool else GUESSED)

    def is_large_guess(self, value: Any, smallest: int) -> bool:
        if not isinstance(value, torch.Tensor) or value.numel() < smallest:
            return False
        if not (value.is_cuda and value.is_floating_point()):
            return False
        return self._cells.get(_address(value), Cell).level == GUESSED

    def cell_at(self, address: int) -> Cell | None:
        self.after_kernel()
        return self._cells.get(address)

    def restore(self, address: int, cell: Cell | None) -> None:
        self.after_kernel()
        self._cells[address] = cell or Cell()

    def forget(self, tensor: Any) -> None:
        if tensor.layout is torch.strided:
            self._cells.pop(_address(tensor), None)
            if is_capturing():
                self._replayed.add(_address(tensor))
                self.has_graphs = True

    def remainder(self, tensor: Any) -> Cell | None:
        """What a write to this tensor would leave of its block."""
        return self.remainder_at(_address(tensor), layout_of(tensor), tensor.numel())

    def remainder_at(self, address: int, layout: Layout, count: int) -> Cell | None:
        cell = self._cells.get(address)
        if cell is None or cell.layout is None or cell.layout[0] is not layout[0]:
            return None
        return cell if layout[3] or count < cell.length else None

    def fill(self, tensor: Any, value: Any) -> bool:
        """Whether the tensor is all that is known of its block, which is then uniform."""
        layout, count = layout_of(tensor), tensor.numel()
        if extent(layout) != count or self.remainder(tensor):
            return False
        address = tensor.data_ptr()
        cell = self._cells[address] = Uniform(value, layout, count)
        if value == 0:
            self._zeros.append((address, cell))
        return True

    def put(self, tensor: Any, recipe: Recipe, base: Cell | None) -> Computed:
        return self.put_at(_address(tensor), layout_of(tensor), tensor.numel(), recipe, base)

    def put_at(
        self, address: int, layout: Layout, count: int, recipe: Recipe, base: Cell | None
    ) -> Computed:
        cell = self._cells[address] = Computed(recipe, layout, base)
        cell.length, cell.written = extent(layout), count
        if base is not None:
            cell.length = max(cell.length, base.length)
            cell.written += base.written
        return cell


def layout_of(tensor: Any) -> Layout:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()


def _address(tensor: Any) -> int:
    return int(tensor.data_ptr() - tensor.storage_offset() * tensor.dtype.itemsize)


def _is_covered(cell: Cell, layout: Layout) -> bool:
    if layout == cell.layout:
        return True
    if cell.layout is None or cell.written < cell.length or layout[0].is_complex:
        return False
    return bool(extent(layout) * layout[0].itemsize <= cell.length * cell.layout[0].itemsize)
