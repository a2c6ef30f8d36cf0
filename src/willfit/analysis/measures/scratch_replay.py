"""Replays a stage with the workspaces that its convolutions take where there is room."""

from collections import Counter

from willfit.analysis.allocators import model_of
from willfit.analysis.allocators.playing import Outcome
from willfit.analysis.allocators.replay import Replay
from willfit.analysis.allocators.requests import ScratchUse
from willfit.analysis.measures.scratch_sizes import preferred_on, trial_bytes
from willfit.formats.capture import CardSpec, Stage
from willfit.protocol.records.marks import Convolved


class ScratchReplay:
    def __init__(self, stage: Stage, replay: Replay, card: CardSpec) -> None:
        self.calls = _calls(stage, card)
        self._replay, self._table = replay, replay.scratch_table(self.calls)
        self.largest_bytes = max((call.preferred for call in self.calls), default=0)
        self._outcomes: dict[float, Outcome] = {}

    def under(self, limit: float) -> Outcome:
        if not self.calls:
            return self._replay.under(limit)
        if limit not in self._outcomes:
            self._outcomes[limit] = self._replay.with_scratch(limit, self._table)
        return self._outcomes[limit]


def _calls(stage: Stage, card: CardSpec) -> list[ScratchUse]:
    """Those that take anything. A call that repeats with nothing in between was being timed."""
    repeats = Counter((at, mark[0]) for at, mark in stage.marks if type(mark) is Convolved)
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
