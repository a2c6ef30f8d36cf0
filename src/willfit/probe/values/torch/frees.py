"""Reads the ring in which the virtual card lists the blocks that PyTorch has freed."""

from __future__ import annotations

import ctypes
from typing import Sequence

from ...runtime.session import Session


class Frees:
    """Each reader has a place of its own in the ring."""

    def __init__(self, session: Session) -> None:
        library = session.library
        self._length = ctypes.c_size_t.in_dll(library, "willfit_ring_length").value
        self._ring = (ctypes.c_size_t * self._length).in_dll(library, "willfit_freed")
        self._count = ctypes.c_size_t.in_dll(library, "willfit_frees")
        self._seen = 0

    def take(self) -> tuple[Sequence[int], bool]:
        """The addresses freed since it was last asked, and whether the ring has lost others."""
        first, end = self._seen, self._count.value
        if first == end:
            return (), False
        self._seen, ring, length = end, self._ring, self._length
        positions = range(max(first, end - length), end)
        return [ring[position % length] for position in positions], end - first > length
