"""Replays a stage's requests under a limit, and finds the least limit that is safe."""

import math
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy

from willfit.analysis.allocators import model_of
from willfit.analysis.allocators.bfc import least_safe_pool
from willfit.analysis.allocators.caching import SMALL_SEGMENT, round_up
from willfit.analysis.allocators.model import ENDLESS_CARD
from willfit.analysis.allocators.native import play_natively
from willfit.analysis.allocators.playing import Outcome, play
from willfit.analysis.allocators.repeats import with_repeats
from willfit.analysis.allocators.requests import (
    LARGEST_SIZE,
    Requests,
    ScratchUse,
    Table,
    requests_of,
)
from willfit.formats.capture import Stage

# Requests replayed in one search, and so its time. Past this it strides, and need rounds up.
_SEARCH_BUDGET, _SAMPLING_BUDGET = 6_000_000, 1_000_000
_FEWEST_TRIES = 12
_NO_SCRATCH: Table = numpy.zeros((0, len(ScratchUse._fields)), numpy.int64)


class Replay:
    def __init__(self, stage: Stage) -> None:
        self._model = model_of(stage.allocator)
        self._requests, self._starts = requests_of(stage)
        self._stage = stage
        self._outcomes: dict[tuple[float, int], Outcome] = {}

    def is_same_as(self, other: "Replay") -> bool:
        is_alike = self._model == other._model and self._starts == other._starts
        return is_alike and numpy.array_equal(self._requests.table, other._requests.table)

    def with_expandable_segments(self) -> "Replay":
        other = copy(self)
        other._model, other._outcomes = model_of(replace(self._model.settings, expandable=True)), {}
        vars(other).pop("least_safe_limit", None)
        return other

    def under(self, limit: float, capacity: int = ENDLESS_CARD) -> Outcome:
        """The card's capacity matters only to expandable segments."""
        key = limit, capacity if self._model.settings.expandable else ENDLESS_CARD
        if key not in self._outcomes:
            self._outcomes[key] = self._play(self._requests, limit, capacity)
        return self._outcomes[key]

    def scratch_table(self, uses: Iterable[ScratchUse]) -> Table:
        """Of several at one position, the last counts."""
        last = {use.position: use for use in uses}
        streams = {stream: index for index, stream in enumerate(self._requests.streams)}
        sizes = {size for use in last.values() for size in (use.preferred, use.trial)}
        rounded = {size: min(self._model.rounded_size(size), LARGEST_SIZE >> 8) for size in sizes}
        rows = [
            (position, convolution, streams[stream], rounded[preferred], rounded[trial])
            for position, convolution, stream, preferred, trial in sorted(last.values())
        ]
        return numpy.array(rows, numpy.int64) if rows else _NO_SCRATCH

    def with_scratch(self, limit: float, scratch: Table) -> Outcome:
        return self._play(self._requests, limit, scratch=scratch)

    def _play(
        self,
        requests: Requests,
        limit: float,
        capacity: int = ENDLESS_CARD,
        scratch: Table = _NO_SCRATCH,
    ) -> Outcome:
        outcome = play_natively(self._model.settings, limit, capacity, requests, scratch)
        return outcome or play(self._model.start(limit, capacity), requests.table, scratch)

    @cached_property
    def least_safe_limit(self) -> int:
        """The smallest limit at which, and above which, every request is met."""
        limit = self._least_for_what_was_run()
        longer = self._model.is_blind_to_limit and with_repeats(self._requests, self._stage)
        return max(limit, self._descend(longer, enough=limit)) if longer else limit

    def _least_for_what_was_run(self) -> int:
        search = self._descend if self._model.is_blind_to_limit else self._sample
        telling = _without_repeats(self._requests, self._starts)
        if telling is not self._requests:
            limit = search(telling)
            if self.under(limit).failed_at is None:
                return limit
        return search(self._requests)

    def _sample(self, requests: Requests) -> int:
        return least_safe_pool(
            lambda limit: self._play(requests, limit).failed_at is None,
            most_live=requests.most_live,
            tries=max(_SAMPLING_BUDGET // max(len(requests.table), 1), _FEWEST_TRIES),
        )

    def _descend(self, requests: Requests, enough: int = 0) -> int:
        """Less room can succeed where more fails, so bisection would be wrong.

        But a run goes the same way under every limit from the one it had down to the most that it
        held. So the next limit worth trying is just below that. None below `enough` is tried.
        """
        hopeless = max(0, requests.most_live, enough - SMALL_SEGMENT) - 1
        safe = self._play(requests, math.inf).peak_reserved
        tries = max(_SEARCH_BUDGET // max(len(requests.table), 1), _FEWEST_TRIES)
        while safe - SMALL_SEGMENT > hopeless:
            stride = round_up((safe - hopeless) // max(tries, 2), SMALL_SEGMENT) or SMALL_SEGMENT
            tries -= 1
            outcome = self._play(requests, safe - stride)
            if outcome.failed_at is None:
                safe = outcome.peak_reserved
            else:
                hopeless = safe - stride
        return safe


def _without_repeats(requests: Requests, starts: list[int]) -> Requests:
    """Drop each pair of steps that equals the two pairs before it."""
    steps = numpy.split(requests.table, starts[1:])
    kept: list[Table] = []
    for step in steps:
        kept.append(step)
        if len(kept) >= 6 and all(numpy.array_equal(kept[-i], kept[-i - 2]) for i in (1, 2, 3, 4)):
            del kept[-2:]
    if len(kept) == len(steps):
        return requests
    return Requests(numpy.concatenate(kept), requests.streams)
