"""Reads and writes the values of an operation's tensors."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from ...record.tensorflow.kernels import View
from ...record.tensorflow.release import Release
from ...runtime.session import Session
from ..arrays.contents import DECISIVE, ON_HOST, Contents, MadeUp, Value, pattern_of, plain, read

RESOURCE = 20
_NUMERIC = "float16 bfloat16 float32 float64 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64"
_TYPES = 64  # as in virtual/c/frameworks/tensorflow.c


class Tensors:
    def __init__(self, session: Session, release: Release) -> None:
        self._contents = Contents(session)
        # A handle begins with its device, its container and its name, each a std::string.
        self._name_offset = 2 * (8 if release.is_old else 32)
        kinds = [getattr(release.module("framework.dtypes"), name) for name in _NUMERIC.split()]
        self.dtypes: dict[int, Any] = {
            kind.as_datatype_enum: np.dtype(kind.as_numpy_dtype) for kind in kinds
        }
        table = (ctypes.c_uint64 * 3 * _TYPES).in_dll(session.library, "willfit_made_up")
        for number, dtype in self.dtypes.items():
            state, fill = plain(dtype)
            table[number][:] = [state, pattern_of(fill, dtype), dtype.itemsize]

    def read(self, view: View) -> Any:
        """A variable's value is its name."""
        if view.type == RESOURCE and view.state == ON_HOST and view.elements:
            return ctypes.c_char_p.from_address(view.address + self._name_offset).value
        if view.type not in self.dtypes:
            return MadeUp(DECISIVE, 0)
        return read(view.address, self.dtypes[view.type], view.shape, view.state, view.pattern)

    def write(self, view: View, value: Value | None) -> None:
        """None stands for a plain made-up value. What was computed on the host is left alone."""
        dtype = self.dtypes.get(view.type)
        if dtype is not None and view.state != ON_HOST:
            self._contents.write(
                view.address, dtype, view.shape, plain(dtype) if value is None else value
            )
