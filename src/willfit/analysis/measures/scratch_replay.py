"""Replays a stage with the workspaces that its convolutions take where there is room."""

from collections import Counter
from math import inf

from willfit.analysis.allocators import model_of
from willfit.analysis.allocators.playing import Outcome
from willfit.analysis.allocators.replay import Replay
from willfit.analysis.allocators.requests import ScratchUse
from willfit.analysis.measures.scratch_sizes import preferred_on, trial_bytes
from willfit.formats.capture import CardSpec, Stage
from willfit.protocol.records.marks import Convolved


class ScratchReplay:
    def __init__(self, stage: Stage, replay: Replay, card: CardSpec) -> None:
        self._stage, self._replay = stage, replay
        # A call that repeats with nothing in between was being timed.
        self._repeats = Counter(
            (at, mark[0]) for at, mark in stage.marks if type(mark) is Convolved
        )
        self._timed = {index for (_, index), count in self._repeats.items() if count > 1}
        # Such a framework takes no memory for the timing unless it can.
        self._always_times = model_of(stage.allocator).times_every_convolution
        self.calls = self._calls(self._preferred(card))
        self._table = replay.scratch_table(self.calls)
        self.largest_bytes = max((call.preferred for call in self.calls), default=0)
        self._outcomes: dict[float, Outcome] = {}
        self._roomy: dict[tuple[int, ...], int] = {}  # by what each convolution would like
        self._wishes: dict[tuple[int, int], tuple[int, ...]] = {}

    def under(self, limit: float) -> Outcome:
        if not self.calls:
            return self._replay.under(limit)
        if limit not in self._outcomes:
            self._outcomes[limit] = self._replay.with_scratch(limit, self._table)
        return self._outcomes[limit]

    def enough_on(self, card: CardSpec) -> int:
        """A pool in which scratch presses nothing on that architecture; 0 if it takes none."""
        if card.compute_capability not in self._wishes:
            self._wishes[card.compute_capability] = self._preferred(card)
        wishes = self._wishes[card.compute_capability]
        if wishes not in self._roomy:
            table = self._replay.scratch_table(self._calls(wishes))
            self._roomy[wishes] = len(table) and self._replay.with_scratch(inf, table).peak_reserved
        return self._roomy[wishes]

    def _preferred(self, card: CardSpec) -> tuple[int, ...]:
        return tuple(
            preferred_on(card, convolution, self._always_times or index in self._timed)
            for index, convolution in enumerate(self._stage.use.convolutions)
        )

    def _calls(self, preferred: tuple[int, ...]) -> list[ScratchUse]:
        """Those that take anything."""
        stage, calls = self._stage, []
        for (at, index), count in self._repeats.items() if self._timed or any(preferred) else ():
            is_timed = count > 1 and not self._always_times
            trial = trial_bytes(stage.use.convolutions[index]) if is_timed else 0
            if trial or preferred[index]:
                calls.append(ScratchUse(at, index, _stream(stage, at), preferred[index], trial))
        return calls


def _stream(stage: Stage, position: int) -> int:
    """That of the latest allocation, which is usually the convolution's result."""
    earlier = (stage.events[at] for at in range(position - 1, -1, -1))
    return next((stage.allocations.stream[event - 1] for event in earlier if event > 0), 0)
