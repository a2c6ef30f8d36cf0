"""Judges what the script itself reads from the card."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from ....protocol.packages import FRAMEWORK_PACKAGES
from ....protocol.records.marks import Guess
from ...runtime.callers import package_of, script_frames
from ...runtime.session import Session
from ..answers import Answers
from .contents import BOUND, DECISIVE, NUMBERS, PRESUMED, MadeUp, elements_in

_LONGEST_SHAPE = 8


class Reads:
    def __init__(self, session: Session) -> None:
        allocated = ctypes.c_size_t.in_dll(session.library, "willfit_allocated")
        self._session, self._answers = session, Answers(session, lambda: allocated.value)

    def truth(self, value: MadeUp) -> bool:
        if value.state == PRESUMED:
            return bool(value.fill)
        if (
            package_of(script_frames()[0].f_code.co_filename) in FRAMEWORK_PACKAGES
        ):  # one of its assertions
            return True
        return self._answers.truth(lambda: True)

    def array(self, value: MadeUp, copy: Any) -> Any:
        """`copy` is what the framework fetched."""
        count = elements_in(copy.shape)
        if value.state == NUMBERS and count == 1:
            return np.full(copy.shape, self._answers.number(lambda: value.fill), copy.dtype)
        if value.state == BOUND and copy.dtype.kind == "b" and count == 1:
            return np.full(copy.shape, self._answers.truth(lambda: True))
        if value.state in (NUMBERS, BOUND, DECISIVE):
            self._answers.made_up(may_be_size=value.state == DECISIVE and count <= _LONGEST_SHAPE)
        if value.state == BOUND and copy.dtype.kind in "iu" and count == 1:
            self._session.write(Guess(self._session.site(), int(value.fill), int(value.fill)))
        return copy
