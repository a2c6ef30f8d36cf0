"""Shares a few cores among the threads of a search."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Turns:
    """They are given in the order in which they were asked for, so the likeliest cure is first."""

    def __init__(self, count: int) -> None:
        self._count, self._changed = count, threading.Condition()
        self._line: deque[int] = deque()  # of threads; those at the front have their turns

    @contextmanager
    def take(self) -> Iterator[None]:
        """A thread may keep its turn for several trials, if it waits for no other thread's."""
        thread = threading.get_ident()
        with self._changed:
            had_turn = thread in self._line
            if not had_turn:
                self._line.append(thread)
                self._changed.wait_for(lambda: self._line.index(thread) < self._count)
        try:
            yield
        finally:
            if not had_turn:
                with self._changed:
                    self._line.remove(thread)
                    self._changed.notify_all()


def in_parallel(work: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    """Each gets a thread, which mostly waits for its turn to run a trial."""
    items = list(items)
    with ThreadPoolExecutor(max(1, len(items))) as pool:
        return list(pool.map(work, items))


def together(tasks: Iterable[Callable[[], object]]) -> None:
    in_parallel(lambda task: task(), tasks)
