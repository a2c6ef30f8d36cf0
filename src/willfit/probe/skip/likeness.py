"""Whether a loop's iterations ask the same of the card, but for what their phases explain."""

from __future__ import annotations

from collections import deque
from typing import Hashable, Sequence

from .control import Control

_ALIKE_IN_A_ROW = 4
_ALIKE_FOR_EACH_VARIANT = 4
_CALM_FOR_EACH_UPSET = 3  # a loop of one iteration is found unlike only every third time
_UNRULY_PATTERNS = 4
_LEVEL_IN_A_ROW = 16
_NO_HIGHER_IN_A_ROW = 4
_NOTABLY = 1.02
_NEGLIGIBLE = 1e-4  # of the peak, as the losses are that an evaluation joins
_PREFETCHED = 1  # a batch may be run an iteration after it is drawn


class Likeness:
    def __init__(self, outer: Likeness | None) -> None:
        self.requests: set[int] = set()  # the sizes asked for in this iteration
        self.peak = 0  # of this iteration, over what it began with
        self.uploaded = 0  # bytes, in this iteration
        self.has_varied_data = False
        self.control = Control()
        self._inputs: set[Hashable] = set()  # the shapes of the data, in this iteration
        self._selected: set[int] = set()  # the counts that masks gave, in this iteration
        self._requests_inside: set[int] = set()
        self._sizes: set[int] = set()
        self._patterns: set[frozenset[int]] = set()
        self._peaks: list[int] = []
        self._latest: deque[int] = deque(maxlen=_LEVEL_IN_A_ROW)  # the peaks of repeats
        self._latest_uploads: deque[int] = deque(maxlen=_LEVEL_IN_A_ROW)
        self._latest_inputs: deque[frozenset[Hashable]] = deque(maxlen=_LEVEL_IN_A_ROW)
        self._latest_masked: deque[bool] = deque(maxlen=_LEVEL_IN_A_ROW)
        self._repeats = self._unexplained = self._variants = 0
        self._alike = self._no_higher = self._highest = self._excused = 0
        self._is_unruly = False  # its shapes come from data that we cannot look through
        self._outer = outer
        self._is_new_inside = self._is_upset_inside = False  # only the innermost loop sees sizes
        self._upsets_inside = self._calm_inside = 0
        self._unanswered = 0  # new patterns, in any phase, less the familiar ones since

    def see_selection(self, shape: Sequence[int], count: int) -> None:
        if not self._selected:  # a later mask's shape may follow from this one's count
            self._inputs.add(tuple(shape))
        self._selected.add(count)

    def see_inputs(self, shapes: Sequence[Sequence[int]]) -> None:
        """Those of a call of the model, which may be given what a mask selected."""
        self._inputs.add(
            tuple(None if size in self._selected else size for shape in shapes for size in shape)
        )

    def expect_higher_peak(self) -> None:
        self._excused = 1 + _PREFETCHED

    def excuse_loops_inside(self) -> None:
        """A new outcome here, such as unfreezing, explains what they could not."""
        self._is_upset_inside = False

    @property
    def _pattern(self) -> frozenset[int]:
        return frozenset(size for size in self.requests if size >= _NEGLIGIBLE * self.peak)

    @property
    def sum_of_sizes(self) -> int:
        return sum(self.requests | self._requests_inside)

    @property
    def _follows_data(self) -> bool:
        """Its batches vary, and explain whatever else does, here and in the loops inside."""
        return self.has_varied_data and not self.control.has_failed

    @property
    def is_new_pattern(self) -> bool:
        return self._pattern not in self._patterns

    @property
    def is_higher(self) -> bool:
        return self.peak > self._highest * _NOTABLY and not self._excused

    @property
    def is_familiar(self) -> bool:
        return self.requests <= self._sizes and self.peak <= self._highest * _NOTABLY

    def close_iteration(self, is_repeat: bool) -> bool:
        """Returns whether it was unlike others of its phase: by chance, or the model changed."""
        is_higher = self.is_higher
        is_unlike = is_repeat and (is_higher or (self.is_new_pattern and not self._follows_data))
        is_other_peak = all(
            not peak / _NOTABLY <= self.peak <= peak * _NOTABLY for peak in self._peaks
        )
        self._pass_outwards(self.is_new_pattern or self._is_new_inside, is_unlike)
        self._sizes |= self.requests
        self._patterns.add(self._pattern)
        self._peaks += [self.peak] * is_other_peak
        self._highest = max(self._highest, self.peak)
        self._no_higher = 0 if is_higher else self._no_higher + 1
        self._alike += 1
        self._repeats += is_repeat
        self._latest.extend([self.peak] * is_repeat)
        self._latest_uploads.extend([self.uploaded] * is_repeat)
        self._latest_inputs.extend([frozenset(self._inputs)] * is_repeat)
        self._latest_masked.extend([bool(self._selected)] * is_repeat)
        self._inputs, self._selected = set(), set()
        if is_unlike:
            self._variants += is_other_peak
            self._unexplained += 1
            self._is_unruly |= self._unexplained >= max(_UNRULY_PATTERNS, self._repeats / 3)
            self._alike = 0 if is_other_peak else max(0, min(self._alike, self._alike_needed) - 2)
        self.requests, self.peak, self._excused = set(), 0, max(0, self._excused - 1)
        return is_unlike

    def _pass_outwards(self, is_new: bool, is_unlike: bool) -> None:
        self._unanswered = max(0, min(self._unanswered + (1 if is_new else -1), _ALIKE_IN_A_ROW))
        self._upsets_inside += self._is_upset_inside
        self._calm_inside = 0 if self._is_upset_inside else self._calm_inside + 1
        if self._outer:
            self._outer._requests_inside |= self.requests | self._requests_inside
        if self._outer and not (self._is_level or self._follows_data):
            self._outer._is_new_inside |= is_new
            self._outer._is_upset_inside |= is_unlike or self._is_upset_inside
        self._is_new_inside = self._is_upset_inside = False
        self._requests_inside = set()

    @property
    def was_just_upset(self) -> bool:
        return not self._alike

    @property
    def is_steady(self) -> bool:
        if self.control.has_failed:
            return self._is_level
        if self.has_varied_data:
            return self._no_higher >= _NO_HIGHER_IN_A_ROW and not self._excused
        is_calm = self._calm_inside >= _CALM_FOR_EACH_UPSET * self._upsets_inside
        is_alike = self._alike >= self._alike_needed and not self._is_unruly
        return (is_alike and is_calm and not self._unanswered) or self._is_level

    @property
    def has_varied_shapes(self) -> bool:
        varies_inside = self._upsets_inside >= _UNRULY_PATTERNS and not self._follows_data
        return self._is_unruly or varies_inside

    @property
    def _is_level(self) -> bool:
        """Sizes keep changing, as masks make them, but the peak neither moves nor creeps up."""
        peaks, half = list(self._latest), _LEVEL_IN_A_ROW // 2
        if len(peaks) < _LEVEL_IN_A_ROW or not any(self._latest_masked):
            return False
        uploads_vary = max(self._latest_uploads) > min(self._latest_uploads) * _NOTABLY
        if uploads_vary or len(set(self._latest_inputs)) > 1:
            return False  # the data varies, and a long sample may yet outgrow what sets the peak
        return max(peaks) <= min(peaks) * _NOTABLY and max(peaks[half:]) <= max(peaks[:half])

    @property
    def _alike_needed(self) -> int:
        return _ALIKE_IN_A_ROW + _ALIKE_FOR_EACH_VARIANT * self._variants
