"""Replays a stage's requests under a limit, and finds the least limit that is safe."""

import math
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise

from willfit.analysis.allocators import model_of
from willfit.analysis.allocators.bfc import least_safe_pool
from willfit.analysis.allocators.caching import SMALL_SEGMENT, round_up
from willfit.analysis.allocators.model import ENDLESS_CARD, Allocator, Block
from willfit.formats.capture import EMPTY_CACHE, Stage
from willfit.protocol.records.marks import PoolEnded

# The block's name, then its size and stream; size 0 frees it. Or no name, a size and an action.
Request = tuple[int | None, int, int]
Step = tuple[Request, ...]

# No limit changes what goes on inside a private pool, so only the memory that it takes and gives
# up is replayed. Abandoning is the one request that is not an event of the stage.
_EMPTY, _HOLD, _HOLD_WITHOUT_EMPTYING, _ABANDON = range(4)

# What else is done with the allocator, just before the event at a position.
Interludes = Mapping[int, Callable[[Allocator], None]]

# Requests replayed in one search, and so its time. Past this it strides, and need rounds up.
_SEARCH_BUDGET = 3_000_000
_FEWEST_TRIES = 12
_COST_OF_COPY = 4  # of one live block, in requests replayed
_LOW = 0.7  # of the peak


@dataclass(frozen=True)
class Outcome:
    peak_reserved: int
    failed_at: int | None = None  # a position in the stage's events


@dataclass
class _State:
    allocator: Allocator
    blocks: dict[int, Block]

    def under(self, limit: float) -> "_State":
        state: _State = pickle.loads(pickle.dumps(self))  # ten times as fast as deepcopy
        state.allocator.limit = limit
        return state

    def play(self, requests: Iterable[Request], interludes: Interludes | None = None) -> Outcome:
        allocator, blocks, position = self.allocator, self.blocks, -1
        for name, size, stream in requests:
            if name is None and stream == _ABANDON:
                allocator.abandon(size)
                continue
            position += 1
            if interludes and position in interludes:
                interludes[position](allocator)
            if name is None:
                if stream == _EMPTY:
                    allocator.empty_cache()
                elif not allocator.hold_privately(size, stream == _HOLD):
                    return Outcome(allocator.peak_reserved, position)
            elif not size:
                allocator.free(blocks.pop(name))
            elif block := allocator.allocate(size, stream):
                blocks[name] = block
            else:
                return Outcome(allocator.peak_reserved, position)
        return Outcome(allocator.peak_reserved)


class Replay:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._model = stage, model_of(stage.allocator)
        self._steps = _requests_by_step(stage)
        self._outcomes: dict[tuple[float, int], Outcome] = {}

    def is_same_as(self, other: "Replay") -> bool:
        return self._stage.allocator == other._stage.allocator and self._steps == other._steps

    def under(self, limit: float, capacity: int = ENDLESS_CARD) -> Outcome:
        """The card's capacity matters only to expandable segments."""
        key = limit, capacity if self._stage.allocator.expandable else ENDLESS_CARD
        if key not in self._outcomes:
            self._outcomes[key] = self._run(chain.from_iterable(self._steps), limit, None, capacity)
        return self._outcomes[key]

    def with_interludes(self, limit: float, interludes: Interludes) -> Outcome:
        return self._run(chain.from_iterable(self._steps), limit, interludes)

    def _run(
        self,
        requests: Iterable[Request],
        limit: float,
        interludes: Interludes | None = None,
        capacity: int = ENDLESS_CARD,
    ) -> Outcome:
        return _State(self._model.start(limit, capacity), {}).play(requests, interludes)

    @cached_property
    def least_safe_limit(self) -> int:
        """The smallest limit at which, and above which, every request is met."""
        telling = _without_low_ending(_without_repeats(self._steps))
        search = self._descend if self._model.is_blind_to_limit else self._sample
        if len(telling) < len(self._steps):
            limit = search(telling)
            if self.under(limit).failed_at is None:
                return limit
        return search(self._steps)

    def _sample(self, steps: list[Step]) -> int:
        requests = list(chain.from_iterable(steps))
        return least_safe_pool(
            lambda limit: self._run(requests, limit).failed_at is None,
            most_live=max(_most_live(steps), default=0),
            tries=max(_SEARCH_BUDGET // 3 // max(len(requests), 1), _FEWEST_TRIES),
        )

    def _descend(self, steps: list[Step]) -> int:
        """Less room can succeed where more fails, so bisection would be wrong.

        But a run goes the same way under every limit from the one it had down to the most that it
        held. So the next limit worth trying is just below that.
        """
        hopeless = max(_most_live(steps), default=0) - 1
        state = _State(self._model.start(math.inf), {})
        start, first = state, 0
        for index, step in enumerate(steps):
            # Until it holds that much, every try would go the same way.
            is_worth_keeping = len(step) > _COST_OF_COPY * len(state.blocks) or not index
            if is_worth_keeping and state.allocator.peak_reserved <= max(hopeless, 0):
                start, first = state.under(math.inf), index
            state.play(step)
        safe, requests = state.allocator.peak_reserved, list(chain.from_iterable(steps[first:]))
        tries = max(_SEARCH_BUDGET // max(len(requests), 1), _FEWEST_TRIES)
        while safe - SMALL_SEGMENT > hopeless:
            stride = round_up((safe - hopeless) // max(tries, 2), SMALL_SEGMENT) or SMALL_SEGMENT
            tries -= 1
            outcome = start.under(safe - stride).play(requests)
            if outcome.failed_at is None:
                safe = outcome.peak_reserved
            else:
                hopeless = safe - stride
        return safe


def fatal_refusal(stage: Stage) -> int | None:
    """The position of a refused request, if the job did not get going again after it."""
    blocks = stage.allocations.block
    if all(blocks):
        return None
    first, last = blocks.index(0), len(blocks) - 1 - blocks[::-1].index(0)
    if stage.exit_code == 0 and last < len(blocks) - 1:
        return None
    return stage.events.index((first if stage.exit_code == 0 else last) + 1)


def _requests_by_step(stage: Stage) -> list[Step]:
    """Short-lived blocks are named by their place in the step, so that like steps are equal."""
    rows, fatal = stage.allocations, fatal_refusal(stage)
    events = stage.events if fatal is None else stage.events[: fatal + 1]
    bounds = [*(position for position, _ in stage.steps), len(events)]
    spans = [events[start:end] for start, end in pairwise(bounds)]
    model = model_of(stage.allocator)
    sizes = {size: model.rounded_size(size) for size in set(rows.requested)}
    private = _private_requests(stage)
    abandoned = _abandoned_before(stage)
    names: dict[int, int] = {}
    steps = []
    for index, span in enumerate(spans):
        soon = {*span, *(spans[index + 1] if index + 1 < len(spans) else ())}
        requests: list[Request] = []
        for place, event in enumerate(span):
            if abandoned and (size := abandoned[bounds[index] + place]):
                requests.append((None, size, _ABANDON))
            if event in private:
                requests.append(private[event])
            elif event < 0:
                requests.append((names.pop(-event), 0, 0))
            elif event == EMPTY_CACHE or not (
                rows.block[event - 1] or bounds[index] + place == fatal
            ):
                requests.append((None, 0, _EMPTY))  # as a refusal that the job survived did
            else:
                names[event] = 2 * place + index % 2 if -event in soon else -event
                size = sizes[rows.requested[event - 1]]
                requests.append((names[event], size, rows.stream[event - 1]))
        steps.append(tuple(requests))
    return steps


def _private_requests(stage: Stage) -> dict[int, Request]:
    """By event. Freeing a private block gives nothing back."""
    requests: dict[int, Request] = {}
    for block in stage.use.private:
        empties = stage.allocator.empties_for_pools and not block.captured
        requests[block.row + 1] = None, block.growth, _HOLD if empties else _HOLD_WITHOUT_EMPTYING
        requests[-block.row - 1] = None, 0, _HOLD
    return requests


def _abandoned_before(stage: Stage) -> Counter[int]:
    """By position, the bytes of the private segments whose pool has ended and which are empty."""
    abandoned: Counter[int] = Counter()
    ends = {mark.pool: position for position, mark in stage.marked(PoolEnded)}
    if not ends:
        return abandoned
    never = len(stage.events)
    freed = {-event - 1: position + 1 for position, event in enumerate(stage.events) if event < 0}
    last_use: Counter[int] = Counter()
    for block in stage.use.private:
        uses = ends.get(block.pool, never), freed.get(block.row, never)
        last_use[block.segment] = max(last_use[block.segment], *uses)
    for block in stage.use.private:
        abandoned[last_use[block.segment]] += block.growth
    return abandoned


def _without_repeats(steps: list[Step]) -> list[Step]:
    """Drop each pair of steps that equals the two pairs before it."""
    kept: list[Step] = []
    for step in steps:
        kept.append(step)
        if len(kept) >= 6 and kept[-2:] == kept[-4:-2] == kept[-6:-4]:
            del kept[-2:]
    return kept


def _without_low_ending(steps: list[Step]) -> list[Step]:
    """In a trace too long to search finely, drop the last steps if they stay far below the peak."""
    if sum(map(len, steps)) * _FEWEST_TRIES <= _SEARCH_BUDGET:
        return steps
    peaks = list(_most_live(steps))
    high = _LOW * max(peaks)
    return steps[: 1 + max(index for index, peak in enumerate(peaks) if peak >= high)]


def _most_live(steps: list[Step]) -> Iterator[int]:
    sizes: dict[int, int] = {}
    live = 0
    for step in steps:
        most = live
        for name, size, action in step:
            if name is None:
                live += -size if action == _ABANDON else size
            else:
                live += size - sizes.pop(name, 0)
                sizes[name] = size
            if live > most:
                most = live
        yield most
