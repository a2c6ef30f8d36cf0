"""One loop that runs the model: what its iterations have done, and how many may be skipped."""

from __future__ import annotations

from collections import Counter
from typing import Any, Hashable, Iterator

from .conditions import Condition
from .data import Data
from .formulas import Formula
from .growth import Growth
from .likeness import Likeness
from .phases import Phases
from .syntax import Statement
from .trends import Trend

_MOST_MEETINGS = 64  # of one formula in one iteration
_MOST_SURPRISES = 5


class Loop:
    def __init__(self, statement: Statement, parent: Loop | None, growth: Growth) -> None:
        self.statement, self._parent, self.growth = statement, parent, growth
        self.phases = Phases()
        self.likeness: Likeness = Likeness(parent.likeness if parent else None)
        self.children: dict[Loop, Trend] = {}  # each inner loop's clock, by this one's
        self.trends: dict[Hashable, Trend] = {}  # of counters and iterators
        self.refills: Counter[Hashable] = Counter()  # of iterators, while this loop went on
        self.positions: dict[Hashable, int] = {}  # of iterators, in this run
        self.varied_data: set[Data] = set()  # that it draws from
        self.clock = self.skipped = self.real_iterations = self.next_try = self.run_began = 0
        self.surprised = self.was_surprised = self.is_open = self.ran_new_line = False
        self.allocations_before = self.steps_before = self.uploaded_before = self.first_forced = 0
        self._meetings: Counter[Formula] = Counter()
        self._in_iterator: set[Condition] = set()  # those met while the next item is drawn
        if parent:
            parent.children[self] = Trend()

    def restart(self) -> None:
        self.positions.clear()
        self.growth.restart()
        self.was_surprised, self.run_began = False, self.clock + 1

    def begin(self) -> None:
        self._meetings.clear()
        self.clock += 1
        self.real_iterations += 1
        self.is_open = True

    def meet(self, formula: Formula, statement: Statement, values: list[Any], own: bool) -> Any:
        self._meetings[formula] += 1
        if self._meetings[formula] > _MOST_MEETINGS:
            return None
        key = formula, self._meetings[formula]
        condition = self.phases.conditions.get(key)
        if condition is None:
            condition = self.phases.conditions[key] = Condition(formula, statement, own)
        if not self.is_open:
            self._in_iterator.add(condition)
        if condition.observe(self.clock, values, self.skipped):
            self.surprised = self.was_surprised = True
        return condition

    def sample(self, name: Hashable, value: float) -> Trend:
        trend = self.trends.get(name)
        if trend is None:
            trend = self.trends[name] = Trend()
        # A count that never settles must not hold the loop up, unless a condition reads it.
        is_surprise = trend.observe(self.clock, value) and trend.observations > 2
        self.surprised |= is_surprise and trend.surprises <= _MOST_SURPRISES
        return trend

    def close_iteration(self) -> None:
        likeness, self.is_open = self.likeness, False
        for child, trend in self.children.items():
            self.surprised |= trend.observe(self.clock, child.clock)
        is_familiar = likeness.is_familiar and not self.ran_new_line
        self.phases.visit(self.clock, self.surprised, is_familiar)
        for news in self.phases.news:
            if news.formula.is_quotient:
                news.idle_outcomes = 0 if likeness.is_new_pattern else news.idle_outcomes + 1
        if self.phases.news:
            likeness.excuse_loops_inside()
        is_higher, is_first = likeness.is_higher, self.clock == self.run_began
        if likeness.close_iteration(self.phases.is_repeat) and (is_higher or is_first):
            self.phases.forget_visits()
        self.was_surprised |= likeness.was_just_upset
        self.surprised = self.ran_new_line = False

    @property
    def was_ended_by_iterator(self) -> bool:
        """By a test inside a generator, which no jump may then pass over."""
        return any(condition in self._in_iterator for condition, _ in self.phases.latest)

    @property
    def may_be_over(self) -> bool:
        """Such a test comes only with the next item, after we have taken stock."""
        return any(
            each[0] in self._in_iterator for each in self.phases.latest & self.phases.endings
        )

    @property
    def is_steady(self) -> bool:
        # Counters made anew for this run need two readings.
        if not self.phases.is_settled or self.clock <= self.run_began:
            return False
        if any(condition.picks_at_random for condition in self.phases.conditions.values()):
            return False
        if any(child.likeness.control.has_failed for child in self._sharing_data):
            return False
        return self.likeness.is_steady

    @property
    def _sharing_data(self) -> list[Loop]:
        return [child for child in self.children if child.varied_data & self.varied_data]

    def loops_to_control(self) -> list[Loop]:
        """Those whose varied batches a jump would skip, but for short evaluations inside."""
        shared = self._sharing_data
        training = [
            each
            for each, clock in self.children.items()
            if clock.slope >= 1 and "steps" in each.trends and each.trends["steps"].moves
        ]
        inner = [loop for each in {*shared, *training} for loop in each.loops_to_control()]
        is_due = self.varied_data and not shared and not self.likeness.control.is_over
        return [self, *inner] if is_due else inner

    def settings_from(self, clock: int) -> Iterator[Hashable]:
        """For each iteration, all that may change what a batch of one size costs in it."""
        outer = next(self._parent.settings_from(self._parent.clock)) if self._parent else None
        return ((outer, self.phases.era, code) for code in self.phases.codes_from(clock))

    def repeats_ahead(self, most: int, may_end: bool = False) -> int | None:
        """How many of the next iterations would only repeat, in this loop and in those inside.

        None if all of them would, as far as was searched.
        """
        new = self.phases.next_new(self.clock + 1, self.clock + most, may_end)
        count = most if new is None else new - self.clock - 1
        for child, trend in self.children.items():
            if trend.is_erratic and not child.is_steady:
                return 0
            if trend.moves and count:
                inner = child.repeats_ahead(self.inner_iterations(child, count), may_end=True)
                if inner is not None:
                    count, new = self._most_that_hold(child, inner, count), 0
        return None if new is None else count

    def most_within(self, iterations: int) -> int:
        """How many of its own hold no more than so many of any loop inside."""
        most = iterations
        for child in self.children:
            most = self._most_that_hold(child, child.most_within(iterations), most)
        return most

    def inner_iterations(self, child: Loop, count: int) -> int:
        trend = self.children[child]
        return max(0, round(trend.at(self.clock + count)) - child.clock) if trend.moves else 0

    def _most_that_hold(self, child: Loop, inner: int, high: int) -> int:
        low = 0
        while low < high:
            middle = (low + high + 1) // 2
            fits = self.inner_iterations(child, middle) <= inner
            low, high = (middle, high) if fits else (low, middle - 1)
        return low

    def move_clock(self, count: int) -> None:
        for child in self.children:
            child.move_clock(self.inner_iterations(child, count))
        self.clock += count
        self.skipped += count
