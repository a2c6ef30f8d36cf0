"""Takes stock at the end of an iteration, and jumps ahead if the next ones would only repeat."""

from __future__ import annotations

import math
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING, Hashable, NamedTuple

from ...record.steps import MOST_ALLOCATIONS
from ..data.feeds import Feed
from ..loop import Loop
from ..predict.trends import Trend
from .ballast import Padding
from .counters import ScriptCounter
from .growth import Level
from .iterators import FARTHEST_JUMP
from .pace import Pace
from .sources import ItemSources, SourceUse, feeds_to_draw, move_on, room_in

if TYPE_CHECKING:
    from ..trace.loop_tracer import LoopTracer

_FARTHEST_SEARCH = 1 << 24
_LAST_STEPS_RUN = 3
_HORIZON = 1000  # iterations, over which a rate is taken
_QUICKEST_ITERATION = 4e-4  # seconds
_FIRST_LEAP, _FARTHEST_LEAP = 60, 1e8  # seconds


class CounterValue(NamedTuple):
    counter: ScriptCounter
    value: float
    name: Hashable


class Jumps:
    def __init__(self, tracer: LoopTracer) -> None:
        self._tracer, self._framework = tracer, tracer.framework
        self._session, self._steps = tracer.session, tracer.steps
        self.sources = ItemSources(self._session, self._steps, self._framework)
        self.counters: dict[Hashable, ScriptCounter] = {}
        self.pace = Pace(self._session)

    def consider(self, loop: Loop, frame: FrameType) -> None:
        tracer = self._tracer
        counts = self._read_counters(loop)
        used = self.sources.sample(loop)
        is_stale = self.sources.watch_items(frame, (loop.statement, id(frame.f_code)), loop, used)
        steps = loop.sample("steps", self._steps.number)
        limits = [limit for limit in map(room_in, used) if limit is not None]
        peak = tracer.scout.level() + loop.fingerprints.highest
        if not tracer.scout.is_on:
            self._sample_growth(loop)
        tracer.close_iteration(loop)
        loop.left = min(limits, default=None)
        count, is_endless = 0, False
        is_due = self._session.jumps and loop.iteration >= loop.next_try and not is_stale
        if is_due and loop.is_steady and not loop.may_be_over:
            count, is_endless = self._repeats_ahead(loop, counts, used, steps, peak)
        feeds = feeds_to_draw(used, is_endless) if count else {}
        agree = self._framework.peers.agreement_on(loop)
        count, all_look, has_end = agree("jump", count, bool(feeds), not is_endless)
        if not count or not (all_look or has_end):
            return
        self._steps.has_skipped = True  # a fault from here on may have lost a batch
        tracer.scout.wake()
        count = move_on(loop, used, feeds if all_look else {}, count, is_endless, agree)
        if count:
            self._jump(loop, count, counts, steps)

    def _sample_growth(self, loop: Loop) -> None:
        growth = loop.growth
        keepers = self._keepers()
        is_repeat = loop.iteration > loop.run_began and loop.regimes.has_seen(loop.iteration)
        level = Level(loop.iteration, self._tracer.allocated.value, _entries_in(keepers))
        must_return = growth.sample(level, is_repeat, sum(each.meetings for each in keepers))
        loop.must_return = must_return and not loop.has_been_short
        for each in keepers if growth.is_known else ():
            self._tracer.gaps.note("keeps", each.at.where)

    def _repeats_ahead(
        self, loop: Loop, counts: list[CounterValue], used: list[SourceUse], steps: Trend, peak: int
    ) -> tuple[int, bool]:
        """With whether only the end of the data, wherever that is, limits them."""
        limits = [loop.left, *(_room_in_queue(each, loop) for each in counts)]
        if self._session.steps is not None and steps.moves:
            rate = (
                steps.at(loop.iteration + _FARTHEST_SEARCH) - self._steps.number
            ) / _FARTHEST_SEARCH
            left = self._session.steps - self._steps.number - _LAST_STEPS_RUN
            limits.append(int(left / max(rate, 1e-9)))
        bounds = [limit for limit in limits if limit is not None]
        most = min([*bounds, FARTHEST_JUMP]) if bounds else _FARTHEST_SEARCH
        # With no end in sight, the loops inside would multiply the search beyond all reason.
        is_nested = loop.children and not bounds
        if (
            is_nested
            and loop.regimes.next_new(loop.iteration + 1, loop.iteration + most, False) is None
        ):
            most = loop.most_within(most)
        count = loop.repeats_ahead(most) if most > 0 else 0
        is_endless = count is None and not bounds
        count = most if count is None else count
        if is_endless and not feeds_to_draw(used, is_endless) and not loop.growth.is_known:
            self._wait_for_the_clock(loop)
            return 0, False
        keepers = self._keepers()
        extends = any(
            each.counter in keepers and (loop.value_after(each.name, _HORIZON) or 0) > each.value
            for each in counts
        )
        if extends and loop.growth.is_unexplained:
            return 0, False
        has_keeper = extends or any(not each.is_list for each in keepers)
        count = loop.growth.limit(count, peak, has_keeper, is_epoch=bool(loop.children))
        return self._paced(loop, count, used), is_endless and bool(feeds_to_draw(used, is_endless))

    def _paced(self, loop: Loop, count: int, used: list[SourceUse]) -> int:
        if not count or self._tracer.trials.is_inside:
            return count
        tracer, ahead = self._tracer, max(count, loop.left or 0)
        if loop.has_been_short and not loop.children and not loop.may_be_long:
            return 0
        # With no end in sight, each stretch up to a new regime would seem cheap enough to run.
        may_look = self.pace.has_time_to_look and self._steps.allocations < MOST_ALLOCATIONS / 10
        may_settle = loop.left is not None or may_look
        is_in_doubt = may_settle and tracer.sides.are_unsettled_in(loop)
        is_in_doubt |= tracer.unseen_sizes.may_be_in(loop)
        is_too_large = max(tracer.peak.value, tracer.trials.highest_sure) > self._session.capacity
        waits = sum(each.source.data.wait for each in used if isinstance(each.source, Feed))
        if_scouted = _QUICKEST_ITERATION + waits if tracer.scout.is_possible else math.inf
        lingers = self.pace.lingers(loop, ahead, is_in_doubt, is_too_large, if_scouted)
        self._steps.mark_progress()
        loop.next_try = loop.iteration + lingers
        return 0 if lingers else min(count, self.pace.stride(loop, ahead, is_in_doubt))

    def _wait_for_the_clock(self, loop: Loop) -> None:
        """No count ends the loop, and it has nothing new to show. A time limit may end it."""
        clock = self._tracer.clock
        if clock.reads == loop.before.clock_reads or clock.ahead > _FARTHEST_LEAP:
            loop.next_try = loop.iteration + max(16, loop.iteration - loop.skipped)
        elif self._paced(loop, _FARTHEST_SEARCH, []):
            loop.has_jumped, loop.fingerprints.excused = True, 2
            clock.leap(max(_FIRST_LEAP, clock.ahead))
            self._tracer.report()

    def _read_counters(self, loop: Loop) -> list[CounterValue]:
        for name in [name for name, counter in self.counters.items() if counter.is_gone]:
            del self.counters[name]
            loop.trends.pop(name, None)
        counts = self._framework.counts
        values = [(name, counter, counter.read(counts)) for name, counter in self.counters.items()]
        found = [
            CounterValue(counter, value, name)
            for name, counter, value in values
            if value is not None
        ]
        for name, counter, value in values:
            if value is None or loop.sample(name, value).surprises:
                self._tracer.dataflow.note_count(counter.at, loop)
        return found

    def _keepers(self) -> list[ScriptCounter]:
        holds = self._framework.holds_card_memory
        return [counter for counter in self.counters.values() if counter.keeps(holds)]

    def _jump(self, loop: Loop, count: int, counts: list[CounterValue], steps: Trend) -> None:
        target, tensors = loop.iteration + count, self._framework.counts
        keepers = self._keepers() if loop.growth.is_known else []
        padding = next((Padding(each.last_entry()) for each in keepers if each.is_list), None)
        if padding:
            padding.begin()
        entries = _entries_in(keepers)
        for counter, value, name in counts:
            later = loop.value_after(name, count)
            if later is not None and counter.read(tensors) == value:  # else drawing has moved it
                with suppress(AttributeError):  # read-only: it will be seen to lag
                    counter.write(later, tensors)
        self.pace.jumped(loop, count)
        loop.skip(count)
        is_regular = steps.moves and (
            any(t.moves for t in loop.children.values()) or not loop.regimes.era
        )
        skipped = -1 if is_regular else loop.regimes.steps_in(target - count + 1, count)
        if skipped < 0:
            mean = round(steps.mean_slope(loop.run_began) * count)
            skipped = round(steps.at(target)) - self._steps.number if steps.moves else mean
        if loop.fingerprints.varies:
            self._tracer.gaps.note("varied-shapes")
        self._session.write("skip", count, max(0, skipped))
        self._steps.skip(max(0, skipped))
        loop.growth.carry(count, _entries_in(keepers) - entries, self._tracer.allocated, padding)
        is_first, loop.has_jumped, loop.landed_at = not loop.has_jumped, True, loop.iteration
        loop.era_jumped = loop.regimes.era
        self._framework.datasets.report()
        if is_first:
            self._tracer.report()


def _entries_in(keepers: list[ScriptCounter]) -> int:
    return sum(int(each.read(None) or 0) for each in keepers if each.is_list)


def _room_in_queue(count: CounterValue, loop: Loop) -> int | None:
    counter, length, name = count
    limit, later = counter.room(), loop.value_after(name, _HORIZON)
    if not limit or later is None or not length < min(limit, later):
        return None
    return int((limit - length) * _HORIZON / (later - length))
