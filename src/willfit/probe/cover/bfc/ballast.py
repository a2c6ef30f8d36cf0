"""Ballast from the BFC allocator."""

from __future__ import annotations

import ctypes
import itertools
import weakref
from typing import Any

from ...record.bfc.allocator import Changes
from ...runtime.session import Session
from ..jump.ballast import Ballast


class BlockBallast(Ballast):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._changes = Changes(session)
        self._take = session.library.willfit_take_block
        self._take.restype = ctypes.c_void_p
        self._serials = itertools.count()
        self._live: dict[int, tuple[int, int]] = {}  # by address: a serial number, and the size
        self._freed: set[int] = set()

    def blocks(self) -> int:
        return len(self._catch_up())

    def mark(self) -> int:
        self._catch_up()
        return next(self._serials)

    def kept_between(self, first: int, end: int) -> dict[int, int]:
        return {
            at: size for at, (serial, size) in self._catch_up().items() if first <= serial < end
        }

    def _allocate(self, size: int, like: int) -> Any:
        block = ctypes.c_void_p(self._take(ctypes.c_size_t(size)))
        give = self._session.library.willfit_give_block
        if block.value:
            weakref.finalize(block, give, ctypes.c_void_p(block.value)).atexit = False
        return block

    def _newly_freed(self) -> set[int]:
        self._catch_up()
        freed, self._freed = self._freed, set()
        return freed

    def release(self) -> None:
        self._catch_up()  # or the ring of changes would overrun
        super().release()

    def _catch_up(self) -> dict[int, tuple[int, int]]:
        for address, size, _ in self._changes.take() if self._changes else ():
            if size:
                self._live[address] = next(self._serials), size
            else:
                self._live.pop(address, None)
                self._freed.add(address)
        return self._live
