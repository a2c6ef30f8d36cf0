"""Reads a ring in which the virtual card lists what has befallen PyTorch's blocks."""

from __future__ import annotations

import ctypes
from typing import Any, Sequence

_LENGTH = 1 << 20  # as in virtual/c/virtual.h


class Ring:
    """Each reader has a place of its own in the ring."""

    def __init__(self, library: Any, entries: str, count: str) -> None:
        self._ring = (ctypes.c_size_t * _LENGTH).in_dll(library, entries)
        self._count = ctypes.c_size_t.in_dll(library, count)
        self._seen = 0

    def take(self) -> tuple[Sequence[int], bool]:
        """The entries since it was last asked, and whether the ring has lost others."""
        first, end = self._seen, self._count.value
        if first == end:
            return (), False
        self._seen, start, count = end, max(first, end - _LENGTH), min(end - first, _LENGTH)
        entries = self._ring[start % _LENGTH : start % _LENGTH + count]
        return entries + self._ring[: count - len(entries)], end - first > _LENGTH
