"""The counts that come with batches, as from `enumerate`. They go on when a batch is replaced."""

from __future__ import annotations

from collections import Counter
from typing import Any, Hashable, Iterable, Tuple

Place = Tuple[Hashable, ...]
_DEPTH, _MOST_PARTS = 3, 16
_ITEMS_FOR_EACH_FALL = 4  # a count falls when it is reset, and a length at every other batch


class Numbering:
    def __init__(self) -> None:
        self._items = 0
        self._latest: dict[Place, float] = {}
        self._falls: Counter[Place] = Counter()

    def see(self, item: Any) -> None:
        numbers = _numbers_in(item)
        self._falls.update(at for at, n in numbers.items() if n < self._latest.get(at, n))
        self._items, self._latest = self._items + 1, numbers

    def carry(self, item: Any, substitute: Any) -> Any:
        """The substitute, with the item's counts."""
        for place in _numbers_in(item).keys() & _numbers_in(substitute).keys():
            if self._falls[place] * _ITEMS_FOR_EACH_FALL < self._items:
                substitute = _with_part_of(item, substitute, place)
        return substitute


def _numbers_in(item: Any, place: Place = ()) -> dict[Place, float]:
    if isinstance(item, (int, float)):
        return {place: item}
    if not isinstance(item, (tuple, list, dict)) or len(item) > _MOST_PARTS or len(place) > _DEPTH:
        return {}
    parts: Iterable[Any] = item.items() if isinstance(item, dict) else enumerate(item)
    return {at: n for key, part in parts for at, n in _numbers_in(part, (*place, key)).items()}


def _with_part_of(item: Any, substitute: Any, place: Place) -> Any:
    if not place:
        return item
    key: Any = place[0]
    changed = list(substitute) if isinstance(substitute, tuple) else substitute.copy()
    changed[key] = _with_part_of(item[key], substitute[key], place[1:])
    if isinstance(substitute, tuple):
        return getattr(substitute, "_make", tuple)(changed)
    return changed
