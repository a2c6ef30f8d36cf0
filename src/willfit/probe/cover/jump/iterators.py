"""Moves a loop's iterator on. Generators are seen through: their own loops are moved instead."""

from __future__ import annotations

import ctypes
import gc
import itertools
import operator
from functools import lru_cache
from typing import Any, Iterator

from ..data.items import array_shapes, kind_of

FARTHEST_JUMP = 1 << 28
_WRAPPERS = (enumerate, zip, map, itertools.islice)
_RANGE: type = type(iter(range(0)))
_SEQUENCES: tuple[type, ...] = (type(iter([0])), type(iter((0,))))
_MOVABLE = (_RANGE, itertools.count, *_SEQUENCES)
_LAST_ITEMS_RUN = 1


class LoopIterator:
    """The iterator of a `for` loop, which is moved on without drawing its items."""

    def __init__(self, iterator: Any) -> None:
        self.iterator, self.given = iterator, 0

    def hidden_parts(self) -> list[Any]:
        return [p for p in _parts_of(self.iterator) if type(p) not in (*_WRAPPERS, *_MOVABLE)]

    def places(self) -> list[Any]:
        """These change when it gives an item."""
        return [
            part.__reduce__()[1][1] if type(part) is enumerate else _left_in(part) or repr(part)
            for part in _parts_of(self.iterator)
            if type(part) in (*_WRAPPERS, *_MOVABLE)
        ]

    @property
    def goes_through_batches(self) -> bool:
        """That lie in a list."""
        parts = (part for part in _parts_of(self.iterator) if type(part) in _SEQUENCES)
        lists = (part.__reduce__()[1][0] for part in parts)
        return any(items and array_shapes(items[0]) for items in lists)

    def room(self) -> int | None:
        """How many of the next items are like the last ones. None if no end is in sight."""
        parts = list(_parts_of(self.iterator))
        lefts = [left - _LAST_ITEMS_RUN for left in map(_left_in, parts) if left is not None]
        most = max(0, min(lefts, default=FARTHEST_JUMP))
        for part in parts:
            if type(part) is itertools.islice and not _is_simple(part):
                return 0
            if type(part) in _SEQUENCES and operator.length_hint(part):
                most = _alike_ahead(part, most)
        return None if most == FARTHEST_JUMP else most

    def pass_blindly(self, count: int) -> None:
        self.given += count
        for part in _parts_of(self.iterator):
            if type(part) is enumerate:
                fields = _Enumerate.from_address(id(part))
                if fields.count == part.__reduce__()[1][1]:
                    fields.count += count
            elif type(part) is itertools.islice:
                _Slice.from_address(id(part)).next += count
                _Slice.from_address(id(part)).count += count
            elif type(part) in _MOVABLE:
                next(itertools.islice(part, count, count), None)


def _parts_of(iterator: Any) -> Iterator[Any]:
    yield iterator
    if type(iterator) in _WRAPPERS:
        for inner in gc.get_referents(iterator):
            for part in inner if type(inner) is tuple else [inner]:
                if hasattr(type(part), "__next__") and not isinstance(part, type):
                    yield from _parts_of(part)


def _left_in(part: Any) -> int | None:
    if type(part) is itertools.islice and _is_simple(part):
        fields = _Slice.from_address(id(part))
        return None if fields.stop < 0 else int(fields.stop - fields.count)
    return operator.length_hint(part) if type(part) in (_RANGE, *_SEQUENCES) else None


def _alike_ahead(part: Any, most: int) -> int:
    """Whole numbers are taken for indices."""
    _, (items,), index = part.__reduce__()
    if all(type(item) is int for item in items[: index + most]):
        return most
    seen = set(map(kind_of, items[max(0, index - 1000) : index]))
    ahead = map(kind_of, items[index : index + most])
    return sum(1 for _ in itertools.takewhile(seen.__contains__, ahead))


def _words(*names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_ssize_t) for name in ("references", "type", *names)]


class _Enumerate(ctypes.Structure):
    _fields_ = _words("count")


class _Slice(ctypes.Structure):
    _fields_ = _words("iterator", "next", "stop", "step", "count")


def _is_simple(part: Any) -> bool:
    return _slices_are_as_declared() and _Slice.from_address(id(part)).step == 1


@lru_cache(maxsize=None)
def _slices_are_as_declared() -> bool:
    known = itertools.islice(range(99), 5, 77, 3)
    next(known)
    fields = _Slice.from_address(id(known))
    return (fields.next, fields.stop, fields.step, fields.count) == (8, 77, 3, 6)
