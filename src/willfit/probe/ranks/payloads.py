"""What a small collective carries: the values, as far as they are known, and how far that is."""

from __future__ import annotations

import base64
import ctypes
from typing import Any, Callable, List, Optional

import torch

from ..runtime.session import Session
from ..values.torch import stand_ins
from ..values.torch.cells import GUESSED, KNOWN, MOST, PLAIN, THRESHOLD, LostError
from ..values.torch.contents import Contents
from ..values.torch.kernels import Arguments, Kernel, Keywords, intercept

Payload = Optional[List[Any]]  # the level, whether it is a tally, and the bytes; None: unknown

# By ncclDataType_t. The types that are left out carry nothing.
_DTYPES = {
    0: torch.int8,
    1: torch.uint8,
    2: torch.int32,
    4: torch.int64,
    6: torch.float16,
    7: torch.float32,
    8: torch.float64,
    9: torch.bfloat16,
}
_MOST_FLOATS = 1 << 16
_MOST_BYTES = 64 << 20  # of integers, such as a pickled object's
_MOST_MADE_UP = 1 << 10  # a loss or a norm, on which the ranks must decide alike


def is_small(count: int, type_number: int) -> bool:
    dtype = _DTYPES.get(type_number)
    if dtype is None:
        return False
    return bool(
        count <= (_MOST_FLOATS if dtype.is_floating_point else _MOST_BYTES // dtype.itemsize)
    )


class Payloads:
    def __init__(self, session: Session, contents: Contents) -> None:
        self._contents, self._follows_padding = contents, False
        self._start_of_block = session.library.willfit_start_of_block
        self._start_of_block.argtypes = [ctypes.c_void_p]
        self._start_of_block.restype = ctypes.c_void_p

    def follow_padding(self) -> None:
        """A pickled object is padded to the longest rank's by resize_, which is not watched."""
        if not self._follows_padding:
            self._follows_padding = True
            intercept("aten::resize_", "CUDA", self._resize)

    def _resize(self, kernel: Kernel, keys: Any, arguments: Arguments, keywords: Keywords) -> Any:
        tensor, contents = arguments[0], self._contents
        if tensor.dtype is not torch.uint8 or tensor.dim() != 1 or not tensor.numel():
            return kernel.run(keys, arguments, keywords)
        contents.before_kernel()
        old = contents.view(tensor)
        kernel.run(keys, arguments, keywords)
        contents.after_kernel()
        more = tensor.numel() - old.count
        if more > 0 and tensor.dim() == 1 and old.level == KNOWN:
            pad = torch.nn.functional.pad
            contents.put(tensor, lambda mode: pad(old.read(), (0, more)), None, KNOWN)
        return tensor

    def _locate(self, address: int, count: int, type_number: int) -> tuple[int, Any]:
        start, dtype = self._start_of_block(address), _DTYPES[type_number]
        offset, skew = divmod(address - start if start else 0, dtype.itemsize)
        return (0 if skew else start), (dtype, (count,), (1,), offset)

    def read(self, address: int, count: int, type_number: int) -> Payload:
        start, layout = self._locate(address, count, type_number)
        if not start or not count:
            return None
        self._contents.before_kernel()
        view = self._contents.view_at(start, layout, count, is_weight=False)
        is_made_up_float = layout[0].is_floating_point and count <= _MOST_MADE_UP
        # A mask that is left open stays so: each rank then takes its bound.
        if (view.level == GUESSED and not is_made_up_float) or (
            view.openness and layout[0] is torch.uint8
        ):
            return None
        try:
            values = view.read(MOST if view.openness == THRESHOLD else PLAIN).contiguous()
        except LostError:
            return None
        if view.level == GUESSED:
            values = stand_ins.finite(values)
        data = ctypes.string_at(values.data_ptr(), values.nbytes)
        return [view.level, view.cell.is_tally, base64.b64encode(data).decode()]

    def write(
        self,
        address: int,
        count: int,
        type_number: int,
        payloads: list[Payload],
        combine: Callable[[list[Any]], Any],
    ) -> None:
        start, layout = self._locate(address, count, type_number)
        known = [payload for payload in payloads if payload]
        if not count:
            return
        if not start or not known or len(known) < len(payloads):
            self.forget(address)
            return

        def recipe(mode: int) -> Any:
            parts = [bytearray(base64.b64decode(data)) for _, _, data in known]
            return combine([torch.frombuffer(part, dtype=layout[0]) for part in parts])

        self._contents.after_kernel()
        base = self._contents.remainder_at(start, layout, count)
        level = max(base.level if base else 0, *[level for level, _, _ in known])
        cell = self._contents.put_at(start, layout, count, recipe, base, level)
        cell.is_tally = any(is_tally for _, is_tally, _ in known)
        cell.cost, cell.depth = count, 1
        if base is not None:
            cell.settle()  # a block may be filled by hundreds of peers in turn

    def forget(self, address: int) -> None:
        start = self._start_of_block(address)
        if start:
            self._contents.restore(start, None)
