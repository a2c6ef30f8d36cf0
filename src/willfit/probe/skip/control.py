"""Where batches vary, one is run again and again, to see whether anything else changes sizes."""

from __future__ import annotations

from typing import Hashable

_AGREEMENTS_NEEDED = 3
_LEVEL_PEAKS_NEEDED = 12  # sizes that masks change are harmless while the peak stays
_MOST_ITERATIONS = 32  # a loop may be too short ever to get the same batch twice
_NOTABLY = 1.02


class Control:
    def __init__(self) -> None:
        self.is_running = self.is_over = self.has_failed = False
        self._first: dict[Hashable, tuple[int, int]] = {}  # sizes and peak, in each setting
        self._iterations = self._comparisons = 0
        self._other_batches = -1
        self._had_control = self._sizes_differ = False

    def observe(self, setting: Hashable, other_batches: int, sizes: int, peak: int) -> None:
        """`other_batches` counts all that the loop has been given besides the control."""
        has_control = other_batches == self._other_batches
        # A batch may be run an iteration after it is drawn.
        if has_control and self._had_control:
            self._compare(setting, sizes, peak)
        self._other_batches, self._had_control = other_batches, has_control
        self._iterations += 1
        needed = _LEVEL_PEAKS_NEEDED if self._sizes_differ else _AGREEMENTS_NEEDED
        if self.has_failed or self._comparisons >= needed or self._iterations >= _MOST_ITERATIONS:
            self.is_running, self.is_over = False, True

    def _compare(self, setting: Hashable, sizes: int, peak: int) -> None:
        if setting not in self._first:
            self._first[setting] = sizes, peak
            return
        first_sizes, first_peak = self._first[setting]
        self._comparisons += 1
        if not _is_close(sizes, first_sizes):
            self._sizes_differ = True
            self.has_failed = not _is_close(peak, first_peak)


def _is_close(one: int, other: int) -> bool:
    return max(one, other) <= min(one, other) * _NOTABLY
