"""What is measured of a dataset's batches: their lengths, the largest, and the time they take."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from contextlib import suppress
from typing import Any, Hashable, Iterable

from ..thresholds import NOTABLY
from .items import NOTHING, Bulk, Shape, copy_of, larger

_FIRST_BATCHES = 3
_TIMES_AT_A_CAP = 6
_SLOW_BATCH = 0.05  # seconds


class Lengths:
    """Of each axis of each array in a batch."""

    def __init__(self) -> None:
        self._counts: dict[tuple[int, int], Counter[int]] = defaultdict(Counter)
        self._limits_in_code: set[int] = set()

    def note_limits(self, numbers: set[int]) -> None:
        """Those in the dataset's code, of which one may be a cap."""
        self._limits_in_code = numbers

    def see(self, shapes: Iterable[Shape]) -> None:
        for place, shape in enumerate(shapes):
            for axis, length in enumerate(shape):
                self._counts[place, axis][length] += 1

    @property
    def are_capped(self) -> bool:
        varied = [counts for counts in self._counts.values() if len(counts) > 1]
        return bool(varied) and all(map(self._has_cap, varied))

    def _has_cap(self, counts: Counter[int]) -> bool:
        """Lengths pile up at a number that the dataset's code has, and come close to it."""
        top, below = sorted(counts, reverse=True)[:2]
        is_piled = counts[top] >= max(_TIMES_AT_A_CAP, 3 * counts[below])
        return is_piled and below > 0.9 * top and top in self._limits_in_code


class LargestBatches:
    """The largest that have been seen, and the largest that have been run."""

    def __init__(self) -> None:
        self._most = self._most_at_first = NOTHING
        self.copies: dict[int, tuple[Any, Bulk, int]] = {}  # by each measure, with its index
        self._most_run: dict[Hashable, Bulk] = {}  # by situation, and under None in any

    def see(self, size: Bulk, seen: int) -> None:
        self._most = larger(self._most, size)
        if seen <= _FIRST_BATCHES:
            self._most_at_first = self._most

    def keep_if_largest(self, batch: Any, size: Bulk, index: int) -> None:
        for measure in range(len(size)):
            if measure not in self.copies or size[measure] > self.copies[measure][1][measure]:
                with suppress(Exception):
                    self.copies[measure] = copy_of(batch), size, index

    def exceeds_all_seen(self, size: Bulk) -> bool:
        return _exceeds(size, self._most)

    def stands_out(self, size: Bulk) -> bool:
        """As the largest so far, and larger than the first ones."""
        is_largest = any(each == most for each, most in zip(size, self._most))
        return is_largest and _exceeds(size, self._most_at_first)

    def ran(self, size: Bulk, situation: Hashable) -> None:
        for key in situation, None:
            self._most_run[key] = larger(self._most_run.get(key, size), size)

    def exceeds_all_run(self, size: Bulk, situation: Hashable) -> bool:
        return _exceeds(size, self._most_run.get(situation, NOTHING))


class DrawingTime:
    def __init__(self) -> None:
        self.spent = 0.0  # in seconds, on looking through batches for a jump
        self._waits: deque[float] = deque(maxlen=64)

    def drew(self, seconds: float) -> None:
        self._waits.append(seconds)

    def looked(self, seconds: float) -> None:
        self.spent += seconds

    @property
    def wait(self) -> float:
        """For one batch."""
        return sum(self._waits) / max(1, len(self._waits))

    @property
    def is_slow(self) -> bool:
        return self.wait > _SLOW_BATCH


def _exceeds(size: Bulk, other: Bulk) -> bool:
    return any(own > theirs * NOTABLY for own, theirs in zip(size, other))
