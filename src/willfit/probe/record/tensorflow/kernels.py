"""Hears of each operation that TensorFlow runs on the card (virtual/c/frameworks/tensorflow.c)."""

from __future__ import annotations

import atexit
import ctypes
import struct
from typing import Any, Callable, NamedTuple

from ...runtime.session import Session
from ..bfc.allocator import words
from ..bfc.symbols import Symbols

_LARGEST_RANK = 8
_VIEW = struct.Struct(f"4qQq{_LARGEST_RANK}q")
_USUAL_COUNT = 8
_DEVICE = "_ZN10tensorflow13BaseGPUDevice"
_FUNCTIONS = (
    [_DEVICE + "7ComputeEPNS_8OpKernelEPNS_15OpKernelContextE"],
    [_DEVICE + "12ComputeAsyncEPNS_13AsyncOpKernelEPNS_15OpKernelContextESt8functionIFvvEE"],
    ["TF_NumInputs"],
    ["TF_NumOutputs"],
    ["_ZNK10tensorflow15OpKernelContext5inputEi", "_ZN10tensorflow15OpKernelContext5inputEi"],
    ["_ZNK10tensorflow15TensorShapeBaseINS_11TensorShapeEE8dim_sizeEi"],
    ["_ZNK10tensorflow7NodeDef12ByteSizeLongEv"],
    ["_ZNK6google8protobuf11MessageLite16SerializeToArrayEPvi"],
)


class View(NamedTuple):
    """One of an operation's tensors."""

    address: int
    type: int  # TensorFlow's DataType
    elements: int
    state: int  # as values/arrays/contents.py has them
    pattern: int
    shape: tuple[int, ...]


class Orders(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in ("site", "wants_outputs", "answer", "answer_size", "reads_are_harmless")
    ]


_Before = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
_After = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Kernels:
    def __init__(self, session: Session, symbols: Symbols, is_old: bool) -> None:
        """Raises LookupError if this build is unlike those that are known."""
        self._library = library = session.library
        node_offset = 0 if is_old else 8  # a kernel's properties begin with its operation's
        found = words(*(symbols.find(*names) for names in _FUNCTIONS), node_offset)
        table = ctypes.c_void_p(symbols.find("_ZTVN10tensorflow9GPUDeviceE"))
        library.willfit_watch_operations.restype = ctypes.c_bool
        if not library.willfit_watch_operations(table, found):
            raise LookupError("the device's virtual table")
        for function in library.willfit_inputs, library.willfit_outputs:
            function.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_int

    def hear(
        self, before: Callable[[bytes, int, Orders], None], after: Callable[[int], None]
    ) -> None:
        """`before` gets the serialized node. Both get the context, and may run on any thread."""

        def announce(node: int, size: int, context: int, orders: int) -> None:
            before(ctypes.string_at(node, size), context, Orders.from_address(orders))

        self._callbacks = _Before(announce), _After(after)
        self._library.willfit_hear_operations(*self._callbacks)
        atexit.register(self._stop)  # which also keeps the callbacks alive

    def _stop(self) -> None:
        self._library.willfit_hear_operations(None, None)

    def inputs(self, context: int, first: int = 0) -> list[View]:
        return _views(self._library.willfit_inputs, context, first)

    def outputs(self, context: int) -> list[View]:
        return _views(self._library.willfit_outputs, context, 0)


def _views(fill: Any, context: int, first: int, room: int = _USUAL_COUNT) -> list[View]:
    buffer = ctypes.create_string_buffer(room * _VIEW.size)
    count = fill(context, buffer, room, first)
    if count > room:
        return _views(fill, context, first, count)
    rows = _VIEW.iter_unpack(buffer.raw[: count * _VIEW.size])
    return [View(row[0], row[1], row[2], row[3], row[4], row[6 : 6 + row[5]]) for row in rows]
