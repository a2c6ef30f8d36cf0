"""What has been seen of one dataset's batches, and which of them have been run."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from contextlib import suppress
from typing import Any, Callable, Hashable

from ...runtime.session import Session
from ..fingerprints import NOTABLY
from .items import NOTHING, Bulk, any_part, array_shapes, bulk, copy_of, larger, shapes_in

_SECONDS_IF_ALIKE, _SECONDS_IF_VARIED = 1.0, 20.0  # for data that cannot all be looked through
# Of the time limit: for data that can.
_SHARE_IF_VARIED, _SHARE_IF_ALIKE, _SHARE_TO_FIND_END = 0.4, 0.03, 0.1
_SLOW_BATCH = 0.05  # seconds
_FIRST_BATCHES = 3
_TIMES_AT_A_CAP = 6


class SeenData:
    """Where batches vary, one counts as run only in its situation: see `situations_of_batches`."""

    def __init__(self, name: str, timeout: float, holds_card_memory: Callable[[Any], bool]) -> None:
        self.name, self._timeout, self._holds_card_memory = name, timeout, holds_card_memory
        self.seen, self.unseen, self.seconds = 0, 0, 0.0
        self.varies = self.has_arrays = self.is_on_card = False
        self.was_skipped = self.was_seen_whole = self.has_ended = False
        self.can_be_replaced = True
        self.samples_vary: Callable[[], bool] = lambda: False  # before they are padded
        self.limits_in_code: Callable[[], set[int]] = set
        self._most = self._most_at_first = NOTHING
        self._largest: dict[int, tuple[Any, Bulk, int]] = {}  # by each measure, with its index
        self._most_run: dict[Hashable, Bulk] = {}
        self._first: Hashable = None
        self._sides: dict[tuple[int, int], Counter[int]] = defaultdict(Counter)  # by array and axis
        self._waits: deque[float] = deque(maxlen=64)
        self._length: int | None = None

    def drew(self, seconds: float, length: int | None) -> None:
        self._waits.append(seconds)
        self._length = length

    def see(self, batch: Any, index: int, is_last: bool) -> Bulk:
        shapes, size = array_shapes(batch), bulk(batch)
        if not self.seen:
            self._first, self.has_arrays = shapes, bool(shapes)
            self.is_on_card = any_part(batch, self._holds_card_memory)
        self.seen += 1
        is_remainder = is_last and not _exceeds(size, self._most)
        for place, shape in enumerate(() if is_remainder else shapes):
            for axis, side in enumerate(shape):
                self._sides[place, axis][side] += 1
        self.varies |= shapes != self._first and not is_remainder
        self._most = larger(self._most, size)
        if self.seen <= _FIRST_BATCHES:
            self._most_at_first = self._most
        for measure in range(len(size)) if self.can_be_replaced and not self.is_on_card else ():
            if measure not in self._largest or size[measure] > self._largest[measure][1][measure]:
                with suppress(Exception):
                    self._largest[measure] = copy_of(batch), size, index
        if is_last:
            self.ended()
        return size

    def reusable(self) -> tuple[Any, Bulk] | None:
        """One to give in place of the next, if they are slow to make and are passed over anyway."""
        is_slow = self.unseen and self._largest and self.wait > _SLOW_BATCH
        if not is_slow or self.may_vary:
            return None
        return copy_of(self._largest[0][0]), self._largest[0][1]

    @property
    def wait(self) -> float:
        return sum(self._waits) / max(1, len(self._waits))

    @property
    def may_vary(self) -> bool:
        return self.varies or self.samples_vary()

    @property
    def is_capped(self) -> bool:
        varied = [sides for sides in self._sides.values() if len(sides) > 1]
        return bool(varied) and all(map(self._has_cap, varied))

    def _has_cap(self, sides: Counter[int]) -> bool:
        """Lengths pile up at a number that the dataset's code has, and come close to it."""
        top, below = sorted(sides, reverse=True)[:2]
        is_piled = sides[top] >= max(_TIMES_AT_A_CAP, 3 * sides[below])
        return is_piled and below > 0.9 * top and top in self.limits_in_code()

    def ended(self) -> None:
        self.has_ended |= not self.unseen
        self.was_seen_whole |= not self.unseen

    def stands_out(self, size: Bulk) -> bool:
        """As the largest so far, and larger than the first ones."""
        is_largest = any(each == most for each, most in zip(size, self._most))
        return self.varies and is_largest and _exceeds(size, self._most_at_first)

    def describe(self, batch: Any, index: int) -> str:
        shapes = [list(shape) for shape in shapes_in(batch)][:3]
        return f"batch {index:,} of {self.name}, shaped {shapes}"

    def ran(self, size: Bulk, situation: Hashable) -> bool:
        """Returns whether nothing as large had been."""
        is_record = self.exceeds_all_run(size, situation)
        for key in situation, None:
            self._most_run[key] = larger(self._most_run.get(key, size), size)
        return is_record

    def exceeds_all_run(self, size: Bulk, situation: Hashable) -> bool:
        return _exceeds(size, self._most_run.get(situation if self.varies else None, NOTHING))

    def largest_not_run(self, situation: Hashable) -> tuple[Any, Bulk, int] | None:
        for batch, size, index in self._largest.values():
            if self.exceeds_all_run(size, situation):
                return copy_of(batch), size, index
        return None

    def has_time(self, must_find_end: bool) -> bool:
        if self.was_seen_whole and not must_find_end and (self.can_be_replaced or not self.varies):
            return False
        whole = self.wait * (self._length - self.seen) if self._length else 0
        share = _SHARE_IF_VARIED if self.may_vary and not self.is_capped else _SHARE_IF_ALIKE
        share = max(share, _SHARE_TO_FIND_END * must_find_end)
        may_end = self._length or must_find_end or self.varies
        if may_end and self.seconds + whole < share * self._timeout:
            return True
        is_open = self.may_vary and not self.is_capped
        return self.seconds < (_SECONDS_IF_VARIED if is_open else _SECONDS_IF_ALIKE)


def situations_of_batches(regimes: Hashable, count: int) -> list[Hashable]:
    """For those of one iteration: the regimes of its loops, and each one's place in it.

    The first to run finds no gradients on the card. With prefetching it is the last that is drawn.
    """
    return [(regimes, index == 0, index == count - 1) for index in range(count)]


def _exceeds(size: Bulk, other: Bulk) -> bool:
    return any(own > theirs * NOTABLY for own, theirs in zip(size, other))


class Datasets:
    def __init__(self, session: Session, holds_card_memory: Callable[[Any], bool]) -> None:
        self._session, self._holds_card_memory = session, holds_card_memory
        self._data: dict[Hashable, SeenData] = {}

    def get(self, key: Hashable, name: str) -> SeenData:
        if key not in self._data:
            self._data[key] = SeenData(name, self._session.timeout, self._holds_card_memory)
        return self._data[key]

    def in_doubt(self) -> int:
        return sum(bool(d.unseen and d.may_vary and not d.is_capped) for d in self._data.values())

    def report(self) -> None:
        for number, data in enumerate(self._data.values()):
            if data.was_skipped:
                facts = data.seen, data.unseen, data.may_vary, data.is_capped
                self._session.write("data", number, data.name, *facts)
