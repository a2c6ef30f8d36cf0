"""Stands in on the card for what the iterations of a jump would have kept."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections import Counter
from typing import Any, Iterator

from ....protocol.records.allocator import BallastLike
from ...runtime.session import Session

_SMALL, _SEGMENT = 1 << 20, 2 << 20  # PyTorch packs blocks of up to the first into the second
_MOST_BLOCKS = 32768  # for one jump


class Padding:
    """An entry of each list, which holds it many times over in place of those not made."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries, self._others, self._most = entries, 0, 0

    def _references(self) -> int:
        return sum(map(sys.getrefcount, self._entries))

    def begin(self) -> None:
        self._others = self._references()

    def share_left(self) -> float:
        copies = self._references() - self._others
        self._most = max(self._most, copies, 1)
        return max(0, copies) / self._most


class Ballast(ABC):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._loads: list[tuple[list[Any], int, Padding | None, int]] = []

    @abstractmethod
    def blocks(self) -> int:
        """How many are alive."""

    @abstractmethod
    def mark(self) -> int:
        """It grows with each block that is made."""

    @abstractmethod
    def kept_between(self, first: int, end: int) -> dict[int, int]:
        """Sizes by address, of blocks that were made between two marks and are still alive."""

    @abstractmethod
    def _allocate(self, size: int, like: int) -> Any:
        """Something that frees its block when it is let go of."""

    @abstractmethod
    def _newly_freed(self) -> set[int]: ...

    def take(self, sizes: list[int], like: int) -> list[Any]:
        """They are reported as what the block at the address `like` is."""
        self._session.write(BallastLike(like))
        blocks = [self._allocate(size, like) for size in sizes if size > 0]
        self._session.write(BallastLike(None))
        return blocks

    def add(self, rounds: float, kept: dict[int, int], padding: Padding | None) -> None:
        """It is freed as the list lets go of its padding, or else with a block that was kept."""
        self.release()
        self._newly_freed()
        last_of_each = {each: address for address, each in kept.items()}
        for each, count in Counter(kept.values()).items():
            address, most = last_of_each[each], _MOST_BLOCKS // len(last_of_each) + 1
            blocks = self.take(list(_pieces(each, round(count * rounds), most)), address)
            has_copies = padding is not None and padding.share_left() > 0
            self._loads.append((blocks, len(blocks), padding if has_copies else None, address))

    @property
    def is_carried(self) -> bool:
        return bool(self._loads)

    def release(self) -> None:
        if self._loads:
            freed = self._newly_freed()
            for blocks, count, padding, address in self._loads:
                share = padding.share_left() if padding else address not in freed
                del blocks[: max(0, len(blocks) - int(count * share + 0.999))]
            self._loads = [load for load in self._loads if load[0]]


def _pieces(size: int, count: int, most: int) -> Iterator[int]:
    """Fewer blocks that take the room of so many, in the same pool and with the same gaps."""
    group, half = max(1, _SEGMENT // size), max(1, _SMALL // size)
    if size <= _SMALL and 3 * count // group <= most:
        for start in range(0, count, group):
            here = min(group, count - start)
            yield from (size * min(half, here - first) for first in range(0, here, half))
        return
    size, count = (_SEGMENT, -(-count // group)) if size <= _SMALL else (size, count)
    group = 1 if count <= most else -(-count // 512)
    yield from (size * min(group, count - start) for start in range(0, count, group))
