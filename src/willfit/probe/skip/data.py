"""What has been seen of one dataset's batches, and which of them have been run."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Callable, Hashable

from ..session import Session
from .items import NOTHING, Bulk, any_part, array_shapes, bulk, copy_of, larger, shapes_in
from .numbering import Numbering

_SECONDS_IF_ALIKE = 1.0
_SECONDS_IF_VARIED = 20.0
_SECONDS_TO_FIND_END = 60.0
_NOTABLY = 1.02
_FIRST_BATCHES = 3


class Data:
    """Where batches vary, one counts as run only in its `setting`: see `settings_of_batches`."""

    def __init__(self, name: str, holds_card_memory: Callable[[Any], bool]) -> None:
        self.name, self._holds_card_memory = name, holds_card_memory
        self.seen, self.unseen, self.seconds = 0, 0, 0.0
        self.other_batches = 0  # given, besides the control
        self.varies = self.has_arrays = self.is_on_card = False
        self.was_skipped = self.was_seen_whole = False
        self._most = self._most_at_first = NOTHING
        self._largest: dict[int, tuple[Any, Bulk, int]] = {}  # by each measure, with its index
        self._most_run: dict[Hashable, Bulk] = {}
        self.numbering = Numbering()
        self._first: Hashable = None
        self._control: tuple[Any, Bulk, int] | None = None

    def see(self, batch: Any, index: int, is_last: bool) -> Bulk:
        shapes, size = array_shapes(batch), bulk(batch)
        if not self.seen:
            self._first, self.has_arrays = shapes, bool(shapes)
            self.is_on_card = any_part(batch, self._holds_card_memory)
        self.seen += 1
        self.numbering.see(batch)
        is_remainder = is_last and not _exceeds(size, self._most)
        self.varies |= shapes != self._first and not is_remainder
        self._most = larger(self._most, size)
        if self.seen <= _FIRST_BATCHES:
            self._most_at_first = self._most
        for measure in range(len(size)) if self.varies and not self.is_on_card else ():
            if measure not in self._largest or size[measure] > self._largest[measure][1][measure]:
                with suppress(Exception):
                    self._largest[measure] = copy_of(batch), size, index
        if is_last:
            self.ended()
        return size

    def ended(self) -> None:
        self.was_seen_whole |= not self.unseen

    def stands_out(self, size: Bulk) -> bool:
        """As the largest so far, and larger than the first ones."""
        is_largest = any(each == most for each, most in zip(size, self._most))
        return self.varies and is_largest and _exceeds(size, self._most_at_first)

    def describe(self, batch: Any, index: int) -> str:
        shapes = [list(shape) for shape in shapes_in(batch)][:3]
        return f"batch {index:,} of {self.name}, shaped {shapes}"

    def ran(self, size: Bulk, setting: Hashable) -> bool:
        """Returns whether nothing as large had been."""
        is_record = self.exceeds_all_run(size, setting)
        for key in setting, None:
            self._most_run[key] = larger(self._most_run.get(key, size), size)
        return is_record

    def exceeds_all_run(self, size: Bulk, setting: Hashable) -> bool:
        return _exceeds(size, self._most_run.get(setting if self.varies else None, NOTHING))

    def largest_not_run(self, setting: Hashable) -> tuple[Any, Bulk, int] | None:
        for batch, size, index in self._largest.values():
            if self.exceeds_all_run(size, setting):
                return copy_of(batch), size, index
        return None

    def control_for(self, offer: tuple[Any, Bulk, int], setting: Hashable) -> Any:
        """The one batch to run in its place, unless either might set a new peak."""
        if self.is_on_card or self.exceeds_all_run(offer[1], setting):
            return None
        batch, size, index = self._control or offer
        with suppress(Exception):
            self._control = self._control or (copy_of(batch), size, index)
            if not self.exceeds_all_run(size, setting):
                return copy_of(batch), size, index
        return None

    def has_time(self, must_find_end: bool) -> bool:
        if must_find_end:
            return self.seconds < _SECONDS_TO_FIND_END
        budget = _SECONDS_IF_VARIED if self.varies else _SECONDS_IF_ALIKE
        return self.seconds < budget and not self.was_seen_whole


def settings_of_batches(phases: Hashable, count: int) -> list[Hashable]:
    """For those of one iteration: the phases of its loops, and each one's place in it.

    The first to run finds no gradients on the card. With prefetching it is the last that is drawn.
    """
    return [(phases, index == 0, index == count - 1) for index in range(count)]


def _exceeds(size: Bulk, other: Bulk) -> bool:
    return any(own > theirs * _NOTABLY for own, theirs in zip(size, other))


class Datasets:
    def __init__(self, session: Session, holds_card_memory: Callable[[Any], bool]) -> None:
        self._session, self._holds_card_memory = session, holds_card_memory
        self._data: dict[Hashable, Data] = {}

    def get(self, key: Hashable, name: str) -> Data:
        if key not in self._data:
            self._data[key] = Data(name, self._holds_card_memory)
        return self._data[key]

    def report(self) -> None:
        for number, data in enumerate(self._data.values()):
            if data.was_skipped:
                self._session.write("data", number, data.name, data.seen, data.unseen, data.varies)
