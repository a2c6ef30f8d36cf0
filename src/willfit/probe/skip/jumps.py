"""Takes stock at the end of an iteration, and jumps ahead if the next ones would only repeat."""

from __future__ import annotations

import ctypes
from contextlib import suppress
from types import FrameType
from typing import Hashable, NamedTuple

from ..record.steps import Steps
from ..session import Session
from .counters import Counter
from .data import settings_of_batches
from .framework import Framework
from .growth import ITERATIONS_TO_TRUST
from .iterators import FARTHEST_JUMP
from .loop import Loop
from .sources import Sources, Used, feeds_to_draw, move_on, room_in, varied_feeds
from .trends import Trend

_SHORTEST_JUMP = 3
_FARTHEST_SEARCH = 1 << 24
_LAST_STEPS_RUN = 3


class Reading(NamedTuple):
    counter: Counter
    value: float
    trend: Trend


class Jumps:
    def __init__(self, session: Session, steps: Steps, framework: Framework) -> None:
        self._session, self._steps, self._framework = session, steps, framework
        self.sources = Sources(session, steps, framework)
        self.counters: dict[Hashable, Counter] = {}
        self.allocated = ctypes.c_size_t.in_dll(session.library, "willfit_allocated")
        self.uploaded = ctypes.c_size_t.in_dll(session.library, "willfit_uploaded")
        self._keepers: set[str] = set()

    def consider(self, loop: Loop, frame: FrameType) -> None:
        if not self._session.skips:
            return
        peak = self.allocated.value + loop.likeness.peak
        readings = self._read_counters(loop)
        setting = next(loop.settings_from(loop.clock))
        used = self.sources.sample(loop, setting)
        _read_control(loop, setting)
        is_stale = self.sources.watch_items(frame, (loop.statement, id(frame.f_code)), loop, used)
        steps = loop.sample("steps", self._steps.number)
        loop.growth.sample(loop.clock, self.allocated.value)
        if loop.growth.streak in (1, ITERATIONS_TO_TRUST):
            self._name_keepers()
        self.close_iteration(loop)
        count, is_endless = 0, False
        if not is_stale and _may_jump(loop):
            count, is_endless = self._repeats_ahead(loop, readings, used, steps)
            has_keeper = bool(loop.growth.streak and self._keeping_counters())
            count = loop.growth.limit(count, peak, has_keeper)
        count *= count >= (1 if loop.skipped or loop.children else _SHORTEST_JUMP)
        for each in loop.loops_to_control() if count else ():
            each.likeness.control.is_running, count = True, 0
        if loop.likeness.control.is_running:
            self._give_control(loop, used)
        feeds = feeds_to_draw(used, is_endless) if count else {}
        agree = self._framework.peers.agreement_on(loop)
        count, all_look, has_end = agree("jump", count, bool(feeds), not is_endless)
        if not count or not (all_look or has_end):
            return
        self._steps.has_skipped = True  # a fault from here on may have lost a batch
        count = move_on(loop, used, feeds if all_look else {}, count, is_endless, agree)
        if count:
            self._jump(loop, count, readings, steps)
            loop.growth.carry(count)
        self._framework.datasets.report()

    def _give_control(self, loop: Loop, used: list[Used]) -> None:
        self._steps.has_skipped = True  # it takes the place of real batches
        setting = next(loop.settings_from(loop.clock + 1))
        for feed, rate in varied_feeds(used).items():
            feed.to_control = settings_of_batches(setting, rate)

    def _repeats_ahead(
        self, loop: Loop, readings: list[Reading], used: list[Used], steps: Trend
    ) -> tuple[int, bool]:
        """With whether only the end of the data, wherever that is, limits them."""
        limits = [*map(room_in, used), *map(_room_in_queue, readings)]
        if self._session.steps is not None and steps.moves:
            rate = (steps.at(loop.clock + _FARTHEST_SEARCH) - self._steps.number) / _FARTHEST_SEARCH
            left = self._session.steps - self._steps.number - _LAST_STEPS_RUN
            limits.append(int(left / max(rate, 1e-9)))
        bounds = [limit for limit in limits if limit is not None]
        most = min([*bounds, FARTHEST_JUMP]) if bounds else _FARTHEST_SEARCH
        # With no end in sight, the loops inside would multiply the search beyond all reason.
        is_nested = loop.children and not bounds
        if is_nested and loop.phases.next_new(loop.clock + 1, loop.clock + most, False) is None:
            most = loop.most_within(most)
        if most < _SHORTEST_JUMP:
            return 0, False
        count = loop.repeats_ahead(most)
        if count is not None or bounds:
            return most if count is None else count, False
        if feeds_to_draw(used, is_endless=True):
            return most, True
        loop.next_try = loop.clock + max(16, loop.real_iterations)
        return 0, False

    def close_iteration(self, loop: Loop) -> None:
        if not (loop.is_open and self._session.skips):
            return
        loop.likeness.uploaded = self.uploaded.value - loop.uploaded_before
        loop.close_iteration()
        if loop.real_iterations > 1:  # before that, no condition is known to move
            loop.phases.count_steps(self._steps.finished - loop.steps_before)
        cause = loop.phases.cause()
        if cause:
            node, statement = cause.formula.node, cause.statement
            allocations = self._steps.allocations - loop.allocations_before
            where = f"{statement.file}:{node.lineno}"
            self._session.write("cause", allocations, statement.text_of(node), where)

    def _read_counters(self, loop: Loop) -> list[Reading]:
        for name in [name for name, counter in self.counters.items() if counter.is_gone]:
            del self.counters[name]
            loop.trends.pop(name, None)
        counts = self._framework.counts
        values = [(name, counter, counter.read(counts)) for name, counter in self.counters.items()]
        return [Reading(each, n, loop.sample(name, n)) for name, each, n in values if n is not None]

    def _keeping_counters(self) -> list[Counter]:
        holds = self._framework.holds_card_memory
        return [counter for counter in self.counters.values() if counter.keeps(holds)]

    def _name_keepers(self) -> None:
        for counter in self._keeping_counters():
            if counter.where not in self._keepers:
                self._keepers.add(counter.where)
                self._session.write("note", "keeps", 0, counter.where)

    def _jump(self, loop: Loop, count: int, readings: list[Reading], steps: Trend) -> None:
        target, counts = loop.clock + count, self._framework.counts
        for counter, value, trend in readings:
            if trend.moves and counter.read(counts) == value:  # else drawing batches has moved it
                with suppress(AttributeError):  # read-only: it will be seen to lag
                    counter.write(trend.at(target), counts)
        loop.move_clock(count)
        skipped = round(steps.at(target)) - self._steps.number
        if not steps.moves:
            by_phase = loop.phases.steps_in(target - count + 1, count)
            skipped = round(steps.mean_slope(loop.run_began) * count) if by_phase < 0 else by_phase
        if loop.likeness.has_varied_shapes:
            self._session.write("note", "varied-shapes", 0, "")
        self._session.write("skip", count, max(0, skipped))
        self._steps.skip(max(0, skipped))


def _read_control(loop: Loop, setting: Hashable) -> None:
    likeness = loop.likeness
    if likeness.control.is_running:
        others = sum(data.other_batches for data in loop.varied_data)
        likeness.control.observe(setting, others, likeness.sum_of_sizes, likeness.peak)


def _may_jump(loop: Loop) -> bool:
    if loop.may_be_over or not loop.is_steady or loop.clock < loop.next_try:
        return False
    return not loop.growth.is_unproven(is_epoch=any(child.skipped for child in loop.children))


def _room_in_queue(reading: Reading) -> int | None:
    counter, length, trend = reading
    limit = counter.room() if trend.moves and trend.slope > 0 else None
    return int((limit - length) / trend.slope) if limit and length < limit else None
