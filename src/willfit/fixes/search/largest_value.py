"""Finds the largest value of a quantity that fits, in as few trials as its curve allows."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from willfit.fixes.search.curves import Curve, power_curve, replayed_curve
from willfit.fixes.settings.roles import Role, role_of
from willfit.fixes.settings.setting import Changes, Setting, amount_of
from willfit.fixes.trials.runner import Trials
from willfit.fixes.trials.trial import Trial
from willfit.formats.capture import CardSpec

_MOST_TRIALS = 14
_GUIDED_TRIALS = 5  # then the curve has proved a poor guide, and every other trial bisects
_HOPELESS = 1.15  # of the room
_AIM_AFTER_A_MISS = 0.98  # of the room: the last percent is not worth another trial
_FARTHEST_LEAP = 4096  # times the largest value so far
_USUAL_MULTIPLE = 8


@dataclass(frozen=True)
class Dial:
    setting: Setting
    values: Sequence[float]  # rising
    changes_at: Callable[[float], Changes]


@dataclass(frozen=True)
class LargestValue:
    value: float
    trial: Trial  # which proves it
    is_exact: bool  # the next value that the program accepts does not fit


class Search:
    def __init__(self, trials: Trials, dial: Dial, card: CardSpec, exact: bool) -> None:
        self._trials, self._dial, self._card, self._exact = trials, dial, card, exact
        self._role = role_of(dial.setting)
        self._replayed: Curve | None = None
        self._points: dict[float, Trial] = {}
        self._crashed: set[float] = set()

    @property
    def _measures(self) -> bool:
        """Short trials find the value, and only that gets a whole one."""
        return not self._exact and self._trials.shortcuts.itinerary is not None

    def largest(
        self, on_proof: Callable[[Trial], None] = lambda trial: None
    ) -> LargestValue | None:
        """It tells of each value on the way that is known to fit, in case time runs out."""
        for count in range(_MOST_TRIALS):
            self._gather()
            fitting, failing = self._bracket()
            if fitting and self._points[fitting].is_proof:
                on_proof(self._points[fitting])
            between = self._accepted_between(fitting, failing)
            value, is_likely = None, False
            if between and not self._has_levelled_off(fitting) and (fitting or self._has_hope()):
                value, is_likely = self._next_value(between, fitting, count)
            if value is not None and self._measures:
                self._trials.measure(self._dial.changes_at(value))
            elif value is not None:
                self._run(value, proves=is_likely)
            elif not fitting or self._points[fitting].is_whole or self._run(fitting).has_room:
                break
        return self._confirmed()

    def _run(self, value: float, proves: bool = True) -> Trial:
        return self._trials.run(self._dial.changes_at(value), self._card, proves)

    def _gather(self) -> None:
        """Trials that were run for any purpose count."""
        setting = self._dial.setting

        def value_in(changes: Changes) -> float:
            return amount_of(changes.get(setting, setting.value))

        def is_on_dial(changes: Changes) -> bool:
            value = value_in(changes)
            return value > 0 and changes == self._dial.changes_at(value)

        self._points, self._crashed = {}, set()
        for trial in self._trials.on_card(self._card, is_on_dial):
            if trial.problem:
                self._crashed.add(value_in(trial.changes))
            else:
                self._points.setdefault(value_in(trial.changes), trial)
        for value in self._crashed:
            self._points.pop(value, None)

    def _bracket(self) -> tuple[float, float]:
        """Memory need not rise with the value, so a failure below a fit is passed over."""
        points = self._points.items()
        fits = (x for x, trial in points if trial.has_room and (trial.is_whole or self._measures))
        fitting = max(fits, default=0)
        failing = [x for x, trial in points if not trial.has_room and x > fitting]
        return fitting, min(failing, default=math.inf)

    def _accepted_between(self, low: float, high: float) -> Sequence[float]:
        """A crash suggests a rule: multiples of 8, or of what has worked, or powers of two."""
        values = self._dial.values
        values = values[bisect_right(values, low) : bisect_left(values, high)]
        if not self._crashed or not self._points:
            return [] if self._crashed else values
        common = math.gcd(*map(int, self._points)) or 1
        rules: list[Callable[[float], bool]] = [
            lambda x: x % _USUAL_MULTIPLE == 0,
            lambda x: x % common == 0,
            lambda x: math.log2(x).is_integer(),
            lambda x: True,
        ]
        rule = next(
            rule
            for rule in rules
            if rule is rules[-1]
            or (all(map(rule, self._points)) and not any(map(rule, self._crashed)))
        )
        # One that follows the rule and still crashes is too small or too large for the program.
        walls = [x for x in self._crashed if rule(x)]
        least = max((x for x in walls if x < min(self._points)), default=0)
        most = min((x for x in walls if x > max(self._points)), default=math.inf)
        return [x for x in values if rule(x) and least < x < most and x not in self._crashed]

    def _has_levelled_off(self, fitting: float) -> bool:
        """As when one batch holds all the data. Larger values would then tell nothing."""
        if not fitting or max(self._points) > fitting:
            return False
        top = self._points[fitting]
        lower = [trial for x, trial in self._points.items() if x * 2 <= fitting]
        # An equal peak alone may be the optimizer's, which a larger batch would still outgrow.
        return any(each.allocated == top.allocated and each.sizes <= top.sizes for each in lower)

    def _has_hope(self) -> bool:
        """A peak is the highest of rising curves, so it never falls below a line through two."""
        points = [(x, t) for x, t in sorted(self._points.items()) if not t.run.was_refused][:2]
        if len(points) < 2:
            return True
        (x1, first), (x2, second) = points
        slope = max(0, second.allocated - first.allocated) / (x2 - x1)
        least = first.allocated - slope * (x1 - self._dial.values[0])
        return least + self._card.context_bytes <= first.room

    def _next_value(
        self, between: Sequence[float], fitting: float, count: int
    ) -> tuple[float | None, bool]:
        """With whether it is likely to be the answer."""
        if not self._points or (count >= _GUIDED_TRIALS and count % 2):
            return between[len(between) // 2 if self._points else -1], False
        between = between[: max(1, bisect_right(between, _FARTHEST_LEAP * max(self._points)))]
        room = float(next(iter(self._points.values())).room)
        if not self._exact and any(1 < t.high / room < _HOPELESS for t in self._points.values()):
            room *= _AIM_AFTER_A_MISS
        is_batch = self._role in (Role.BATCH, Role.EVALUATION_BATCH)
        moves_floor = not is_batch and self._role is not Role.INPUT_SIZE
        curve = power_curve(self._points, 2 if self._role is Role.INPUT_SIZE else 1, moves_floor)
        index = bisect_right(between, room, key=curve)
        if is_batch and self._exact and (replayed := self._replayed_curve()):
            curve, index = replayed, _crossing(between, replayed, room, index)
        if index:
            return between[index - 1], len(self._points) > 1 or not self._exact
        if fitting:
            return between[0] if self._exact else None, False
        is_hopeless = len(self._points) > 1 and curve(between[0]) > _HOPELESS * room
        return None if is_hopeless else between[0], True

    def _replayed_curve(self) -> Curve | None:
        """Corrected by how far it is off at the trial that came nearest."""
        nearest, trial = min(self._points.items(), key=lambda p: abs(p[1].high - p[1].room))
        curve = self._replayed or replayed_curve(self._points, self._card)
        if curve and abs(curve(nearest) / trial.high - 1) > 0.01:
            by_nearness = sorted(self._points.items(), key=lambda p: abs(p[0] - nearest))
            curve = replayed_curve(dict(by_nearness), self._card)
        self._replayed = curve
        if not curve:
            return None
        error = trial.high - curve(nearest)
        return lambda x: curve(x) + error

    def _confirmed(self) -> LargestValue | None:
        while True:
            self._gather()
            fitting, failing = self._bracket()
            if not fitting:
                return None
            if self._has_levelled_off(fitting):
                top, points = self._points[fitting].allocated, self._points.items()
                fitting = min(x for x, each in points if each.allocated == top and each.has_room)
            trial = self._run(fitting)
            if trial.has_room:
                is_exact = failing < math.inf and not self._accepted_between(fitting, failing)
                return LargestValue(fitting, trial, is_exact)


def _crossing(values: Sequence[float], curve: Curve, room: float, guess: int) -> int:
    """How many values stay within the room. Each point of the curve is dear, so it gallops."""
    low = high = min(guess, len(values) - 1)
    stride = max(1, len(values[: guess + 1]) // 64)
    while low > 0 and curve(values[low]) > room:
        low, high, stride = max(0, low - stride), low, 4 * stride
    while high < len(values) and curve(values[high]) <= room:
        low, high, stride = high, min(len(values), high + stride), 4 * stride
    return bisect_right(values, room, low, high, key=curve)
