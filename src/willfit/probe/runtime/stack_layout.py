"""Tells the card how CPython lays its stack out, so that it can read one without running Python."""

from __future__ import annotations

import atexit
import ctypes
import sys
from types import CodeType, FrameType
from typing import Any

from .frames import first_variable_of, frame_data

_WORD, _ABSENT = 8, -1
_MOST_BYTES = 96  # of a frame; beyond them an old one has stale pointers
# In these a thread's state points to a record on the C stack, and that to the frame.
_TOP_OF_THREAD = {(3, 11): (56, 8), (3, 12): (56, 0)}


def describe_stack(library: Any, module_call: CodeType) -> bool:
    """Unless each offset is found at exactly one place, the card is left to ask Python."""
    try:
        offsets = _find_offsets()
    except LookupError:
        return False
    thread_state = ctypes.cast(ctypes.pythonapi.PyGILState_GetThisThreadState, ctypes.c_void_p)
    words = [thread_state.value or 0, *offsets, id(module_call)]
    library.willfit_describe_stack((ctypes.c_int64 * len(words))(*words))
    atexit.register(library.willfit_describe_stack, None)  # other threads' frames are about to go
    return True


def _find_offsets() -> list[int]:
    return _offsets_in(sys._getframe())


def _offsets_in(caller: FrameType) -> list[int]:
    """In the order of virtual/c/core/python_stack.c."""
    variable = first_variable_of(caller)
    if variable is None or "t" in sys.abiflags or caller.f_back is None:
        raise LookupError
    data, code = frame_data(caller), caller.f_code
    length = min(variable - data, _MOST_BYTES) // _WORD
    words = [word & ~3 for word in _read(ctypes.c_size_t, data, length)]
    if data == id(caller):  # up to Python 3.10
        position, frame_object = 96 if sys.version_info >= (3, 10) else 104, _ABSENT
        if _read(ctypes.c_int32, data + position, 1)[0] not in (caller.f_lasti, caller.f_lasti / 2):
            raise LookupError
    else:
        is_inside = [id(code) < word < id(code) + sys.getsizeof(code) for word in words]
        position, frame_object = _WORD * _only(is_inside, True), _WORD * _only(words, id(caller))
    previous = _WORD * _only(words, frame_data(caller.f_back))
    code_at = _WORD * _only(words, id(code))
    return [*_top(), previous, code_at, position, variable - data, frame_object, _lines(caller)]


def _top() -> tuple[int, int]:
    state = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyThreadState_Get", ctypes.pythonapi))()
    # No function is called while these are read, since its frame would then be on top.
    here, words = frame_data(sys._getframe()), (ctypes.c_size_t * 16).from_address(state)[:]
    top, within = _TOP_OF_THREAD.get(sys.version_info[:2], (_ABSENT, _ABSENT))
    if top == _ABSENT:
        return _WORD * _only(words, here), _ABSENT
    if ctypes.c_size_t.from_address(words[top // _WORD] + within).value != here:
        raise LookupError
    return top, within


def _lines(frame: FrameType) -> int:
    size = FrameType.__basicsize__
    before = _read(ctypes.c_uint8, id(frame), size)
    frame.f_trace_lines = False
    after = _read(ctypes.c_uint8, id(frame), size)
    return _only(list(zip(before, after)), (1, 0))


def _read(kind: Any, address: int, count: int) -> list[int]:
    return list((kind * count).from_address(address))


def _only(values: list[Any], wanted: Any) -> int:
    if values.count(wanted) != 1:
        raise LookupError
    return values.index(wanted)
