"""Memory that a loop keeps as it goes, which a jump must carry across."""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

from ..thresholds import HOPELESS_BYTES
from .ballast import Ballast, Padding

_RISES_TO_KNOW = 3
_RISES_TO_TRUST = 24  # if they come at every iteration: a short queue fills by then
_CALM_TO_TRUST = 24  # iterations without a rise, after which the last was no growth
# Growth comes up to the card's size in short jumps, to find the step at which it is full.
_NEARLY_FULL, _OVERFULL, _STRIDE = 0.9, 1.01, 0.004
_NEGLIGIBLE = 0.002  # of the card


class Level(NamedTuple):
    iteration: int = 0
    size: int = 0
    entries: int = 0  # in the script's lists of tensors

    def moved(self, by: Level) -> Level:
        return Level(*(own + more for own, more in zip(self, by)))


class MemoryGrowth:
    """A rise is an iteration that ends with more bytes, in more blocks, than any before it."""

    def __init__(self, ballast: Ballast, room: int) -> None:
        self._ballast, self._room = ballast, room
        self._marks: deque[tuple[int, Level]] = deque(maxlen=4)  # of the latest rises
        self._has_ever_risen = False
        self._mark = 0  # of the latest sample
        self.restart()

    def restart(self) -> None:
        self._most = 0, 0
        self._first = self._last = Level()  # of the rises
        self._kept: dict[int, int] = {}
        self._marks.clear()
        self._has_risen = False
        self.rises = self.calm = self._longest_calm = self._samples = 0
        self._rises_in: deque[tuple[int, int, int]] = deque(maxlen=_RISES_TO_KNOW)  # marks, bytes
        self._keeps = self._latest_keeps = self._entries = 0

    def sample(self, level: Level, is_repeat: bool, keeps: int) -> bool:
        """`keeps` counts what the script has added to its lists of tensors.

        Returns whether this regime must be seen again.
        """
        allocated, blocks = level.size, self._ballast.blocks()
        is_rise = is_repeat and allocated > self._most[0] > 0 and blocks > self._most[1]
        self._samples += 1
        since, self._mark = self._mark, self._ballast.mark()
        self._rises_in.extend([(since, self._mark, allocated - self._most[0])] * is_rise)
        has_kept, self._latest_keeps = keeps > self._latest_keeps, keeps
        if not is_repeat and allocated > self._most[0] > 0:  # a new regime may have another rate
            self.rises = self._longest_calm = 0
            self._marks.clear()
        self._most = max(self._most[0], allocated, 1), max(self._most[1], blocks)
        if is_rise:
            self._longest_calm = max(self._longest_calm, self.calm * bool(self.rises))
            self._last, self._keeps, self.calm = level, keeps * has_kept, 0
            self._first = self._first if self.rises else self._last
            self.rises += 1
            self._has_risen = self._has_ever_risen = True
            self._marks.append((self._mark, level))
            return self.rises <= _RISES_TO_KNOW
        self.calm += 1
        is_long_calm = self.calm > 2 * self._longest_calm + _CALM_TO_TRUST
        has_stopped = keeps > self._keeps + 2 if self._keeps else is_long_calm
        if has_stopped and self.rises and self.calm > 2 * self._longest_calm:
            self.rises = 0
            self._marks.clear()
        return has_kept and self.rises > 0 and not self.is_known  # only here can it rise again

    @property
    def is_known(self) -> bool:
        return self.rises >= _RISES_TO_KNOW

    @property
    def needs_watching(self) -> bool:
        """Only an iteration that is really run shows how much it keeps."""
        is_early = self._has_ever_risen and self._samples < _RISES_TO_KNOW
        patience = 2 if self.is_known else _CALM_TO_TRUST + 2 * self._longest_calm
        return is_early or (0 < self.rises <= _RISES_TO_KNOW and self.calm <= patience)

    @property
    def is_unexplained(self) -> bool:
        """For a loop whose list of tensors gets longer: it may hold the same one many times."""
        return not self.is_known and (self._has_risen or self.calm < _RISES_TO_TRUST // 3)

    def is_in_doubt(self, iterations: int) -> bool:
        """It has risen too seldom to tell a rate, and enough to matter if it always did.

        What has since been let go of, as gradients are that wait for their step, was not kept.
        """
        if not self.rises or self.is_known or self.calm <= 2:
            return False
        kept = self._ballast.kept_between
        most = max(min(rise, sum(kept(first, end).values())) for first, end, rise in self._rises_in)
        return most * iterations > _NEGLIGIBLE * self._room

    def limit(self, count: int, peak: int, has_keeper: bool, is_epoch: bool) -> int:
        """How many of so many iterations may be skipped."""
        if not self.is_known:
            return 0 if self.needs_watching and not self.rises else count
        rate, room = self._rate, self._room
        if self.rises < _RISES_TO_TRUST and not (is_epoch or self._longest_calm):
            return 0
        if len(self._marks) == 4:
            self._find_what_is_kept()
        # Ballast cannot stand in for what a list that we cannot extend would keep.
        if not (has_keeper and self._kept):
            self._kept = {}
            return count * (rate * count < _NEGLIGIBLE * room)
        if peak > _OVERFULL * room:
            return min(count, int(max(0, HOPELESS_BYTES - peak) / rate))
        return min(count, int(max(_NEARLY_FULL * room - peak, _STRIDE * room) / rate))

    def _find_what_is_kept(self) -> None:
        """The lesser of two rises, since something may also have been kept just once."""
        marks = list(self._marks)[:3]
        found = [
            (self._ballast.kept_between(first, end), after.entries - before.entries)
            for (first, before), (end, after) in zip(marks, marks[1:])
        ]
        kept, entries = min(found, key=lambda each: sum(each[0].values()) / max(each[1], 1))
        if kept:
            self._kept, self._entries = kept, entries

    def carry(self, count: int, entries: int, allocated: Any, padding: Padding | None) -> None:
        if not (self.is_known and self._kept):
            return
        size = sum(self._kept.values())
        rounds = entries / self._entries if self._entries > 0 else self._rate * count / size
        before, blocks = allocated.value, self._ballast.blocks()
        self._ballast.add(rounds, self._kept, padding)
        step = Level(count, allocated.value - before, entries)
        self._marks.clear()  # or ballast would pass for what was kept
        self._most = self._most[0] + step.size, self._most[1] + self._ballast.blocks() - blocks
        self._first, self._last = self._first.moved(step), self._last.moved(step)

    @property
    def _rate(self) -> float:
        first, last = self._first, self._last
        return max(1.0, (last.size - first.size) / (last.iteration - first.iteration))
