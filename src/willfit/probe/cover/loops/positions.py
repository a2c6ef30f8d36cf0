"""How far a loop has drawn on each iterator and feed."""

from __future__ import annotations

from collections import Counter
from typing import Hashable

from ..predict.trends import Trend

_REFILLS_TO_IGNORE = 4


class Positions:
    def __init__(self) -> None:
        self._given: dict[Hashable, int] = {}  # in this run of the loop
        self._refills: Counter[Hashable] = Counter()
        self._trends: dict[Hashable, Trend] = {}  # each run has its own, since it begins anew
        self._earlier: dict[Hashable, Trend] = {}

    def restart(self) -> None:
        self._given.clear()
        self._earlier.update(each for each in self._trends.items() if each[1].observations > 1)
        self._trends = {}

    def last(self, name: Hashable) -> int | None:
        return self._given.get(name)

    def observe(self, name: Hashable, iteration: int, given: int, is_surprised: bool) -> Trend:
        last, self._given[name] = self._given.get(name), given
        if last is not None and given < last:
            # If a second refill changes no count, such as of epochs, then none will.
            is_quiet = self._refills[name] and not is_surprised
            self._refills[name] += _REFILLS_TO_IGNORE if is_quiet else 1
        trend = self._trends.setdefault(name, Trend())
        trend.observe(iteration, given)
        return trend if trend.observations > 1 else self._earlier.get(name, trend)

    def goes_round(self, name: Hashable) -> bool:
        """It is refilled again and again, and that changes nothing."""
        return self._refills[name] >= _REFILLS_TO_IGNORE

    def move_on(self, name: Hashable, items: int) -> None:
        self._given[name] += items
