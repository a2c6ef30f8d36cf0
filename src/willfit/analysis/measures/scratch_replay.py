"""Replays a stage with the workspaces that its convolutions take where there is room.

It follows aten/src/ATen/native/cudnn/Conv_v8.cpp. A shape keeps its engine until that engine's
workspace is refused, and then moves to a leaner one for good.
"""

from collections import Counter
from dataclasses import dataclass
from functools import partial

from willfit.analysis.allocators import model_of
from willfit.analysis.allocators.model import Allocator
from willfit.analysis.allocators.replay import Outcome, Replay
from willfit.analysis.measures.scratch_sizes import preferred_on, trial_bytes
from willfit.formats.capture import CardSpec, Stage
from willfit.protocol.records.marks import Convolved


@dataclass(frozen=True)
class ScratchUse:
    position: int  # in the stage's events
    convolution: int
    stream: int
    preferred: int
    trial: int  # 0 unless cudnn.benchmark times the engines first


class ScratchReplay:
    def __init__(self, stage: Stage, replay: Replay, card: CardSpec) -> None:
        self._model, self._replay = model_of(stage.allocator), replay
        self.calls = _calls(stage, card)
        self.largest_bytes = max((call.preferred for call in self.calls), default=0)
        self._outcomes: dict[float, Outcome] = {}

    def under(self, limit: float) -> Outcome:
        if not self.calls:
            return self._replay.under(limit)
        if limit not in self._outcomes:
            lean: set[int] = set()
            interludes = {call.position: partial(self._convolve, call, lean) for call in self.calls}
            self._outcomes[limit] = self._replay.with_interludes(limit, interludes)
        return self._outcomes[limit]

    def _convolve(self, call: ScratchUse, lean: set[int], allocator: Allocator) -> None:
        if call.trial:
            # Only engines that fit in what is free are tried, and the cache is emptied afterwards.
            if call.trial <= allocator.limit - allocator.reserved:
                self._borrow(call.trial, call.stream, allocator)
            allocator.empty_cache()
        wanted = call.preferred and call.convolution not in lean
        if wanted and not self._borrow(call.preferred, call.stream, allocator):
            lean.add(call.convolution)

    def _borrow(self, size: int, stream: int, allocator: Allocator) -> bool:
        block = allocator.allocate(self._model.rounded_size(size), stream)
        if block:
            allocator.free(block)
        return block is not None


def _calls(stage: Stage, card: CardSpec) -> list[ScratchUse]:
    """Those that take anything. A call that repeats with nothing in between was being timed."""
    repeats = Counter((position, index) for position, (index,) in stage.marked(Convolved))
    benchmarked = {index for (_, index), count in repeats.items() if count > 1}
    # Such a framework takes no memory for the timing unless it can.
    always_times = model_of(stage.allocator).times_every_convolution
    preferred = [
        preferred_on(card, convolution, always_times or index in benchmarked)
        for index, convolution in enumerate(stage.use.convolutions)
    ]
    calls = []
    for (position, index), count in repeats.items():
        trial = trial_bytes(stage.use.convolutions[index]) if count > 1 and not always_times else 0
        if trial or preferred[index]:
            calls.append(
                ScratchUse(position, index, _stream(stage, position), preferred[index], trial)
            )
    return calls


def _stream(stage: Stage, position: int) -> int:
    """That of the latest allocation, which is usually the convolution's result."""
    earlier = (stage.events[at] for at in range(position - 1, -1, -1))
    return next((stage.allocations.stream[event - 1] for event in earlier if event > 0), 0)
