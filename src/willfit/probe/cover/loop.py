"""One loop that runs the model: what its iterations have done, and how many would only repeat."""

from __future__ import annotations

from collections import Counter, deque
from time import monotonic
from typing import Any, Hashable, Iterator, NamedTuple

from .dataflow.syntax import Statement
from .fingerprints import Fingerprints
from .jump.growth import MemoryGrowth
from .predict.conditions import Condition
from .predict.formulas import Formula
from .predict.regimes import Regimes
from .predict.trends import Trend

_MOST_MEETINGS = 64  # of one formula in one iteration
_MOST_SURPRISES = 5
_SHORT = 4  # iterations, which are all run


class IterationStart(NamedTuple):
    """How things stood as an iteration began."""

    level: int = 0
    allocations: int = 0
    steps: int = 0
    selections: int = 0
    clock_reads: int = 0


class Loop:
    def __init__(self, statement: Statement, parent: Loop | None, growth: MemoryGrowth) -> None:
        self.statement, self.parent, self.growth = statement, parent, growth
        self.regimes = Regimes()
        self.fingerprints: Fingerprints = Fingerprints(parent.fingerprints if parent else None)
        self.children: dict[Loop, Trend] = {}  # each inner loop's iteration, by this one's
        self.trends: dict[Hashable, Trend] = {}
        self.positions: dict[Hashable, int] = {}  # of its sources
        self.refills: Counter[Hashable] = Counter()
        self.iteration = self.skipped = self.next_try = self.run_began = self._longest_run = 0
        self.highest_level = self.landed_at = self.era_jumped = 0
        self.left: int | None = None  # the iterations that a jump could pass, if they are known
        self.surprised = self.is_open = self.ran_new_line = self.has_jumped = False
        # The loop around takes its own reading of a count, unless that is made anew for each run.
        self._count_surprised = False
        self.is_repeating = False  # the present iteration is in a regime that is known
        self.must_return = False  # to that regime, to see whether it keeps memory again
        self.before = IterationStart()
        self.seconds = self.timed_from = 0.0
        self.costs: deque[float] = deque(maxlen=4)  # in seconds, of the latest iterations
        self._meetings: Counter[Formula] = Counter()
        self._in_iterator: set[Condition] = set()  # those met while the next item is drawn
        if parent:
            parent.children[self] = Trend()

    @property
    def cost(self) -> float:
        """In seconds, of an iteration. Now and then one is run that could be scouted."""
        return max(min(self.costs, default=0), 1e-6)

    @property
    def is_surprised(self) -> bool:
        return self.surprised or self._count_surprised

    @property
    def has_jumped_here(self) -> bool:
        """In this run, and since a condition last turned out a new way."""
        return self.landed_at >= self.run_began and self.era_jumped == self.regimes.era

    @property
    def may_be_long(self) -> bool:
        return self.left is None or self.left + self.iteration - self.run_began > _SHORT

    @property
    def has_been_short(self) -> bool:
        """Each time that it ran. What it keeps is then for the loop around it to notice."""
        return self.run_began > 1 and self._longest_run <= _SHORT

    def restart(self) -> None:
        self.positions.clear()
        self.timed_from = monotonic()
        self.growth.restart()
        self.run_began = self.next_try = self.iteration + 1
        # The outer loop may have changed what the first iterations do.
        is_unexpected = self.parent is not None and self.parent.is_repeating
        self.fingerprints.excused = 0 if is_unexpected else 2

    def begin(self, start: IterationStart) -> None:
        self._meetings.clear()
        self.iteration += 1
        self._longest_run = max(self._longest_run, self.iteration + 1 - self.run_began)
        self.is_open, self.before, self.fingerprints.level = True, start, start.level
        self.is_repeating = self.regimes.is_known(self.iteration)

    def take_back(self) -> None:
        self.iteration, self.is_open = self.iteration - 1, False

    def meet(self, formula: Formula, statement: Statement, values: list[Any]) -> Condition | None:
        self._meetings[formula] += 1
        if self._meetings[formula] > _MOST_MEETINGS:
            return None
        key = formula, self._meetings[formula]
        condition = self.regimes.conditions.get(key)
        if condition is None:
            condition = self.regimes.conditions[key] = Condition(formula, statement)
        if not self.is_open:
            self._in_iterator.add(condition)
        self.surprised |= condition.observe(self.iteration, values, self.skipped)
        return condition

    def sample(self, name: Hashable, value: float) -> Trend:
        trend = self.trends.get(name)
        if trend is None:
            trend = self.trends[name] = Trend()
        # A count that never settles must not hold the loop up, unless a condition reads it.
        is_surprise = trend.observe(self.iteration, value) and trend.observations > 2
        self._count_surprised |= is_surprise and trend.surprises <= _MOST_SURPRISES
        return trend

    def close_iteration(self, used_masks: bool) -> bool:
        """Returns whether it went higher than the others, with nothing to explain that."""
        fingerprints, self.is_open = self.fingerprints, False
        cost = monotonic() - self.timed_from  # with the drawing of its batch, but for the first's
        self.timed_from, self.seconds = self.timed_from + cost, self.seconds + cost
        self.costs.extend([cost] * (self.iteration > self.run_began))
        for child, trend in self.children.items():
            self.surprised |= trend.observe(self.iteration, child.iteration)
        is_familiar = not (fingerprints.is_new or self.ran_new_line)
        is_odd = self.left is not None and self.left <= 0  # as the last batch is
        self._count_surprised &= not is_odd
        self.regimes.visit(self.iteration, self.is_surprised or self.must_return, is_familiar)
        if self.ran_new_line or not self.regimes.is_repeat or is_odd:
            fingerprints.excused = 2  # what a regime changes may show only in the next iteration
        is_higher, is_first = fingerprints.is_higher, self.iteration == self.run_began
        is_changed = fingerprints.is_new and self.regimes.is_repeat and (is_higher or is_first)
        is_upset = fingerprints.close_iteration(
            used_masks, self.has_been_short and not self.children
        )
        if is_changed:
            self.regimes.forget_visits()
        if self.parent:
            self.parent.surprised |= self.surprised
        self.surprised = self._count_surprised = self.ran_new_line = self.must_return = False
        return is_upset and is_higher and not fingerprints.has_varied_data

    @property
    def was_ended_by_iterator(self) -> bool:
        """By a test inside a generator, which no jump may then pass over."""
        return any(condition in self._in_iterator for condition, _ in self.regimes.latest)

    @property
    def may_be_over(self) -> bool:
        """Such a test comes only with the next item, after we have taken stock."""
        return any(
            each[0] in self._in_iterator for each in self.regimes.latest & self.regimes.endings
        )

    @property
    def is_steady(self) -> bool:
        # Counters made anew for this run need two readings.
        return (
            self.regimes.is_settled
            and self.iteration > self.run_began
            and self.fingerprints.is_steady
        )

    def situations_from(self, iteration: int) -> Iterator[Hashable]:
        """For each iteration, all that may change what a batch of one size costs in it."""
        outer = next(self.parent.situations_from(self.parent.iteration)) if self.parent else None
        return ((outer, self.regimes.era, code) for code in self.regimes.codes_from(iteration))

    def repeats_ahead(self, most: int, may_end: bool = False) -> int | None:
        """How many of the next iterations would only repeat, in this loop and in those inside.

        None if all of them would, as far as was searched.
        """
        new = self.regimes.next_new(self.iteration + 1, self.iteration + most, may_end)
        count = most if new is None else new - self.iteration - 1
        for child, trend in self.children.items():
            if trend.is_erratic and not child.is_steady:
                return 0
            if self.inner_iterations(child, count):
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
        if trend.is_erratic:  # as the lengths of episodes are
            return round(trend.mean_slope(0) * count)
        return (
            max(0, round(trend.at(self.iteration + count)) - child.iteration) if trend.moves else 0
        )

    def value_after(self, name: Hashable, count: int) -> float | None:
        """Of a counter, so many iterations on. It may be regular only in a loop inside."""
        trend = self.trends.get(name)
        if trend is None or not trend.is_erratic:
            return trend.at(self.iteration + count) if trend and trend.moves else None
        inner = (c.value_after(name, self.inner_iterations(c, count)) for c in self.children)
        return next((value for value in inner if value is not None), None)

    def _most_that_hold(self, child: Loop, inner: int, high: int) -> int:
        low = 0
        while low < high:
            middle = (low + high + 1) // 2
            fits = self.inner_iterations(child, middle) <= inner
            low, high = (middle, high) if fits else (low, middle - 1)
        return low

    def skip(self, count: int) -> None:
        for child in self.children:
            child.skip(self.inner_iterations(child, count))
        self.iteration += count
        self.skipped += count
        self.left = self.left and self.left - count
