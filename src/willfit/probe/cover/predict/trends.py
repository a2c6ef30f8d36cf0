"""Predicts a number from a loop's iteration: a straight line, with or without regular steps in it.

That covers a count of iterations, of updates under accumulation, of epochs, and a count that is
reset. Anything else is erratic, such as a loss or the time.
"""

from __future__ import annotations

from collections import Counter, deque
from typing import Any, Hashable

from .arrays import floor, floor_divide

_REMEMBERED = 200
_VOTES = 12  # the latest changes, which elect the slope
_STEPS_TO_TRUST = 3
_RECENT, _ERRATIC_AT = 8, 6
_MOST_IRREGULAR = 8  # surprises that fit no pattern, as the lengths of episodes give


class Trend:
    def __init__(self) -> None:
        self._history: deque[tuple[int, float]] = deque(maxlen=_REMEMBERED)
        self._recent: deque[bool] = deque(maxlen=_RECENT)
        self.slope: float = 0
        self._rise: float = 0
        self._period, self._offset, self._skipped = 1, 0, 0
        self.surprises = self._irregular = 0
        self.is_erratic = False
        self.lags = False  # a jump left it behind, so it shows what the real job would have

    @property
    def moves(self) -> bool:
        return bool(self.slope or self._rise) and not self.is_erratic

    @property
    def is_proven(self) -> bool:
        return len(self._history) > 2 and not self._recent[-1]

    @property
    def observations(self) -> int:
        return len(self._history)

    @property
    def course(self) -> Hashable:
        """Equal for trends that predict alike."""
        return self.at(0), self.slope, self._rise, self._period, self._offset % self._period

    def mean_slope(self, since: int) -> float:
        """Over all that is remembered, if it was given up as erratic before then."""
        points = [point for point in self._history if point[0] >= since]
        points = points if len(points) > 1 else list(self._history)
        (first, low), (last, high) = points[0], points[-1]
        return (high - low) / max(1, last - first)

    def at(self, iteration: Any) -> Any:
        """The iteration may be an array."""
        then, value = self._history[-1]
        value = value + self.slope * (iteration - then)
        if self._rise:
            before = (then - self._offset) // self._period
            value = value + self._rise * (
                floor_divide(iteration - self._offset, self._period) - before
            )
        # A slope of one third must still reach whole numbers exactly.
        return value if self.slope == int(self.slope) else floor(value * 1e6 + 0.5) / 1e6

    def observe(self, iteration: int, value: float, skipped: int = 0) -> bool:
        """Whether the value is a surprise. `skipped` is how many iterations were jumped over."""
        history = self._history
        if self.is_erratic or self.lags or (history and history[-1][0] == iteration):
            return False
        surprise = bool(history) and not abs(self.at(iteration) - value) < 1e-5
        jumped, self._skipped = skipped - self._skipped, skipped
        if (
            surprise
            and jumped
            and self.is_proven
            and self._is_nearer(iteration - jumped, iteration, value)
        ):
            self.lags = True
            return False
        self._make_room()
        history.append((iteration, value))
        self._recent.append(surprise)
        if surprise:
            self.surprises += 1
            self._fit()
        return surprise and not self.is_erratic

    def _make_room(self) -> None:
        """Forget a point that lies on the line, so that steps far apart are still remembered."""
        if len(self._history) > _REMEMBERED // 2:
            (first, low), *rest = (self._history[index - _VOTES] for index in (-3, -2, -1))
            if all(abs(value - low - self.slope * (t - first)) < 1e-5 for t, value in rest):
                del self._history[-2 - _VOTES]

    def _is_nearer(self, iteration: int, other: int, value: float) -> bool:
        return bool(abs(self.at(iteration) - value) < abs(self.at(other) - value))

    def _fit(self) -> None:
        points = list(self._history)
        gaps = [(t, t - s, v - u) for (s, u), (t, v) in zip(points, points[1:])]
        slopes = Counter(round(change / span, 12) for _, span, change in reversed(gaps[-_VOTES:]))
        self.slope, self._rise = slopes.most_common(1)[0][0], 0
        steps = [(t, change - self.slope * span) for t, span, change in gaps]
        steps = [(t, rise) for t, rise in steps if abs(rise) > 1e-5][-_STEPS_TO_TRUST:]
        spacings = {t - s for (s, _), (t, _) in zip(steps, steps[1:])}
        if len(steps) == _STEPS_TO_TRUST and len(spacings) == len({r for _, r in steps}) == 1:
            (self._offset, self._rise), self._period = steps[-1], spacings.pop()
        else:
            is_whole = all(value % 1 == 0 for _, value in points[-3:])
            self.is_erratic = sum(self._recent) >= (_ERRATIC_AT if is_whole else 2)
            self._irregular += len(steps) == _STEPS_TO_TRUST
            self.is_erratic |= self._irregular >= _MOST_IRREGULAR
