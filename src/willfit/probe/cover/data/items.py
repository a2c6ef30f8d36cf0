"""What matters to memory in an item of data: its shapes."""

from __future__ import annotations

import copy
import operator
from functools import reduce
from typing import Any, Callable, Hashable, Iterator, Mapping, Tuple

from ..dataflow.paths import attribute

Shape = Tuple[int, ...]
# Elements, and the same weighted by length, since attention grows with its square.
Bulk = Tuple[int, int]
NOTHING: Bulk = (0, 0)
_DEPTH = 4
_SAMPLES = 24


def shapes_in(item: Any, depth: int = _DEPTH, arrays_only: bool = False) -> Iterator[Shape]:
    try:
        shape: Any = getattr(getattr(item, "flat_values", item), "shape", None)  # if it is ragged
        shape = tuple(shape.as_list()) if hasattr(shape, "as_list") else shape  # TensorFlow's
    except Exception:  # a nested tensor has none
        return
    if isinstance(shape, tuple):
        yield tuple(size for size in shape if isinstance(size, int))
    elif isinstance(item, (str, bytes)) or (
        isinstance(item, (list, tuple)) and item and all(map(_is_number, (item[0], item[-1])))
    ):
        yield from () if arrays_only else [(len(item),)]
    elif depth:
        for part in _parts(item):
            yield from shapes_in(part, depth - 1, arrays_only)


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float))


def _parts(item: Any) -> Any:
    if isinstance(item, (list, tuple)):
        return item
    return (item if isinstance(item, Mapping) else attribute(item, "__dict__") or {}).values()


def array_shapes(item: Any) -> tuple[Shape, ...]:
    return tuple(shapes_in(item, arrays_only=True))


def samples_vary(dataset: Any) -> bool:
    """In shape, among some that are spread over it. If they cannot be drawn, they may."""
    try:
        indices = range(0, len(dataset), len(dataset) // _SAMPLES + 1)
        samples = map(dataset.__getitem__, indices)
        return len({array_shapes(each) or tuple(shapes_in(each)) for each in samples}) > 1
    except Exception:
        return True


def any_part(item: Any, test: Callable[[Any], bool], depth: int = _DEPTH - 1) -> bool:
    is_group = depth and isinstance(item, (Mapping, list, tuple))
    parts = _parts(item) if is_group else ()
    return test(item) or any(any_part(part, test, depth - 1) for part in parts)


def copy_of(item: Any, depth: int = _DEPTH) -> Any:
    """Scripts change their batches, as by popping the labels."""
    if depth and type(item) in (list, tuple):
        return type(item)(copy_of(part, depth - 1) for part in item)
    if depth and type(item) is dict:
        return {key: copy_of(part, depth - 1) for key, part in item.items()}
    return copy.copy(item)


def elements_in(shape: Shape) -> int:
    return reduce(operator.mul, shape, 1)


def bulk(item: Any) -> Bulk:
    shapes = list(shapes_in(item))
    counts = list(map(elements_in, shapes))
    squares = (count * max(shape[1:], default=1) for count, shape in zip(counts, shapes))
    return sum(counts), sum(squares)


def larger(one: Bulk, other: Bulk) -> Bulk:
    return max(one[0], other[0]), max(one[1], other[1])


def kind_of(item: Any) -> Hashable:
    """Items of one kind cost the same. A number may be a size, and an object anything."""
    if item is None or isinstance(item, (int, float, str)):
        return item
    if isinstance(item, (list, tuple)) and len(item) < 16:
        return tuple(map(kind_of, item))
    if isinstance(item, Mapping):
        return tuple(map(kind_of, item.values()))
    return tuple(shapes_in(item, 0)) or id(item)
