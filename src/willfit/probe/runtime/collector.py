"""Puts off full collections of garbage until the card is first used, and skips those at the end.

Nearly all that imports make stays, and walking it again and again takes a sixth of their time. Once
a tensor is on the card a collection could free it, so from then on they come as they really would.
"""

from __future__ import annotations

import atexit
import gc
import os

_SELDOM = 1001  # younger collections for each full one; a value that no script would choose


class Collector:
    def __init__(self) -> None:
        self._usual = 0

    def put_off(self) -> None:
        young, middle, self._usual = gc.get_threshold()
        gc.set_threshold(young, middle, _SELDOM)

    def resume(self) -> None:
        young, middle, old = gc.get_threshold()
        if old == _SELDOM:
            gc.set_threshold(young, middle, self._usual)
            gc.collect()  # or one would be overdue, and free a tensor sooner than the real job does


def skip_last_collections() -> None:
    """They take a second. Only for a process after which nothing reads what they might flush."""
    pid = os.getpid()
    atexit.register(lambda: gc.freeze() if os.getpid() == pid else None)
