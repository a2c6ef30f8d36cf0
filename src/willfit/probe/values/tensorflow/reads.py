"""Stands between the script and the values that it reads from eager tensors."""

from __future__ import annotations

import atexit
import ctypes
from functools import partial
from typing import Any, Callable

import numpy as np

from ...record.tensorflow.release import Release
from ...runtime.patching import wrap
from ...runtime.session import Session
from ..arrays.contents import KNOWN, PLAUSIBLE_NUMBER, MadeUp, Stored, pattern_of, plain, read
from ..arrays.reads import Reads

_OnRead = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint64)


def watch_reads(session: Session, release: Release, guarded: Callable[..., Any]) -> None:
    reads, read_into = Reads(session), session.library.willfit_read_into
    tensors = release.module("framework.ops")._EagerTensorBase
    fetch_plainly = tensors._numpy

    def fetch(tensor: Any) -> tuple[Any, MadeUp | None]:
        """TensorFlow keeps its copy, so only the first read meets the card."""
        stored = Stored(KNOWN, 0)
        read_into(ctypes.byref(stored))
        try:
            copy = fetch_plainly(tensor)
        finally:
            read_into(None)
        if stored.state != KNOWN and np.size(copy):
            tensor._willfit_value = read(0, copy.dtype, (), stored.state, stored.pattern)
        return copy, getattr(tensor, "_willfit_value", None)

    def as_array(original: Any, tensor: Any) -> Any:
        copy, value = fetch(tensor)
        if value is None:
            return copy
        array = reads.array(value, np.asarray(copy))
        return array if array.ndim else array[()]

    def as_truth(original: Any, tensor: Any) -> bool:
        copy, value = fetch(tensor)
        return bool(original(tensor) if value is None or np.size(copy) != 1 else reads.truth(value))

    def run_session(original: Any, *arguments: Any) -> list[Any]:
        """Its results have left the card already, so a made-up one is known by its value."""
        return [
            reads.array(plain(result.dtype), np.asarray(result))[()]
            if _is_stand_in(result)
            else result
            for result in original(*arguments)
        ]

    def on_other_read(address: int, size: int, pattern: int) -> None:
        """Only the stand-in's bytes tell what type it has."""
        dtype = types.get((pattern, size), np.dtype(np.uint8))
        count = 1 if (pattern, size) in types else 0
        copy = reads.array(plain(np.dtype(np.float32)), np.zeros(count, dtype))
        ctypes.memmove(address, copy.tobytes(), copy.nbytes)

    floats = map(np.dtype, (np.float16, np.float32, np.float64))
    types = {(pattern_of(PLAUSIBLE_NUMBER, each), each.itemsize): each for each in floats}
    callback = _OnRead(partial(guarded, on_other_read))
    session.library.willfit_hear_reads(callback)
    atexit.register(lambda kept: session.library.willfit_hear_reads(None), callback)
    wrap(release.module("client.session").BaseSession, "_do_run", run_session)
    wrap(tensors, "_numpy", as_array)
    wrap(tensors, "__bool__", as_truth)


def _is_stand_in(result: Any) -> bool:
    is_number = isinstance(result, (np.ndarray, np.floating)) and not result.shape
    return is_number and result.dtype.kind == "f" and result == result.dtype.type(PLAUSIBLE_NUMBER)
