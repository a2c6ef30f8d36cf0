"""The running totals that the virtual card's library keeps."""

from __future__ import annotations

import ctypes

from ..runtime.session import Session


class Gauges:
    """The `value` of each is the library's own variable, and so is always up to date."""

    def __init__(self, session: Session) -> None:
        self.allocated, self.peak, self.request, self.blocks = (
            ctypes.c_size_t.in_dll(session.library, "willfit_" + name)
            for name in ("allocated", "peak_allocated", "request_size", "blocks")
        )
