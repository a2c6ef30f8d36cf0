"""What a block on the card holds: its real bytes, or one number that stands for them all."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple, Union

import numpy as np

from ...runtime.session import Session

# As in virtual/c/virtual.h.
ON_HOST = -1
UNSEEN = 0  # nothing has been said of it
KNOWN = 1
NUMBERS = 2  # they depend on weights, and decide nothing by themselves
BOUND = 3  # a mask, count or index that depends on weights, at its largest
PRESUMED = 4  # it follows from numbers being finite
DECISIVE = 5  # whole numbers with no bound, which must not become a size

PLAUSIBLE_NUMBER = 0.6931  # the loss of a coin toss
# The most elements that are computed. Whole numbers may decide shapes, so more of them are.
_MOST_WHOLE, MOST_NUMBERS = 1 << 24, 1 << 14


class MadeUp(NamedTuple):
    state: int
    fill: float


Value = Union[MadeUp, Any]  # or else an array


def is_whole(dtype: Any) -> bool:
    return bool(dtype.kind in "iub")


def is_cheap(dtype: Any, count: int) -> bool:
    return count <= (_MOST_WHOLE if is_whole(dtype) else MOST_NUMBERS)


def plain(dtype: Any) -> MadeUp:
    """For the result of an operation of which nothing more is known."""
    if dtype.kind == "b":
        return MadeUp(BOUND, True)
    return MadeUp(DECISIVE, 0) if is_whole(dtype) else MadeUp(NUMBERS, PLAUSIBLE_NUMBER)


def pattern_of(fill: float, dtype: Any) -> int:
    if is_whole(dtype) and dtype.kind != "b":
        fill = min(fill, np.iinfo(dtype).max)
    return int.from_bytes((np.array(fill).astype(dtype).tobytes() * 8)[:8], "little")


class Stored(ctypes.Structure):
    _fields_ = [("state", ctypes.c_int64), ("pattern", ctypes.c_uint64)]


class Contents:
    def __init__(self, session: Session) -> None:
        library = session.library
        self._get, self._set = library.willfit_get_contents, library.willfit_set_contents
        self._get.argtypes = ctypes.c_void_p, ctypes.c_void_p
        self._set.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_uint64

    def at(self, address: int, dtype: Any, shape: tuple[int, ...]) -> Value:
        stored = Stored()
        self._get(address, ctypes.byref(stored))
        return read(address, dtype, shape, stored.state, stored.pattern)

    def write(self, address: int, dtype: Any, shape: tuple[int, ...], value: Value) -> None:
        size = elements_in(shape) * dtype.itemsize
        if not isinstance(value, MadeUp) and value.size != elements_in(shape):
            value = plain(dtype)
        if isinstance(value, MadeUp):
            self._set(address, size, value.state, pattern_of(value.fill, dtype))
        elif size:
            ctypes.memmove(address, value.astype(dtype).tobytes(), size)
            self._set(address, size, KNOWN, 0)


def read(address: int, dtype: Any, shape: tuple[int, ...], state: int, pattern: int) -> Value:
    count = elements_in(shape)
    if not count:
        return np.zeros(shape, dtype)
    if state in (KNOWN, ON_HOST) and is_cheap(dtype, count):
        data = ctypes.string_at(address, count * dtype.itemsize)
        return np.frombuffer(data, dtype).reshape(shape)
    if state in (BOUND, PRESUMED):
        return MadeUp(state, np.frombuffer(pattern.to_bytes(8, "little"), dtype, 1)[0].item())
    return plain(dtype)


def elements_in(shape: tuple[int, ...]) -> int:
    count = 1
    for size in shape:
        count *= size
    return count
