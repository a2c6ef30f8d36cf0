"""What work costs. FLOPs and bytes are counted; the rates that turn them into time are rough."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy
from numpy.typing import NDArray

from willfit.formats.capture import CardSpec, Convolution, Run, Stage
from willfit.formats.journal.op_trace import OpTrace
from willfit.formats.plan import Cost
from willfit.protocol.records.marks import Convolved

Numbers = NDArray[numpy.float64]

_CLOCK, _EFFICIENCY = 1.5e9, 0.6
_BANDWIDTH_A_MULTIPROCESSOR = 9e9
_TOUCHES = 3  # each new byte is written once, and about two are read for it
_HIDDEN_SHARE = 0.5  # of a copy's time, behind other work


@dataclass(frozen=True)
class Rates:
    """A second's FLOPs, bytes of the card's own memory, and bytes over PCIe."""

    flops: float
    half_flops: float
    memory: float
    link: float

    @classmethod
    def of(cls, card: CardSpec) -> "Rates":
        if measured := card.calibration:
            return cls(
                measured.flops, measured.half_flops, measured.memory_rate, measured.link_rate
            )
        capability = card.compute_capability
        lanes = 64 if capability in ((6, 0), (7, 0), (7, 5), (8, 0)) else 128
        flops = 2 * lanes * card.multiprocessors * _CLOCK * _EFFICIENCY
        half = 1 if capability < (7, 0) else 16 if capability in ((8, 0), (9, 0), (10, 0)) else 4
        link = 12e9 if capability < (8, 0) else 24e9 if capability < (9, 0) else 48e9
        return cls(flops, flops * half, _BANDWIDTH_A_MULTIPROCESSOR * card.multiprocessors, link)

    def seconds_to_move(self, size: float, stalled: float = 0) -> float:
        """The `stalled` bytes, an optimizer's, move while nothing else runs."""
        return ((1 - _HIDDEN_SHARE) * size + stalled) / self.link


def _flops_of(convolution: Convolution) -> int:
    return 2 * math.prod(convolution.output) * math.prod(convolution.weight[1:])


class Work:
    """Running totals, by position."""

    def __init__(self, stage: Stage, op_trace: OpTrace, rates: Rates) -> None:
        self._length = len(stage.events) + 1
        flops = [_flops_of(each) for each in stage.use.convolutions]
        is_half = [each.element_bytes < 4 for each in stage.use.convolutions]
        # A benchmark's trials repeat one.
        convolved = dict.fromkeys((at, index) for at, (index,) in stage.marked(Convolved))
        full = self._total(
            op_trace.flops + [(at, flops[i]) for at, i in convolved if not is_half[i]]
        )
        half = self._total(
            op_trace.half_flops + [(at, flops[i]) for at, i in convolved if is_half[i]]
        )
        events, sizes = numpy.array(stage.events, int), numpy.array([0, *stage.allocations.block])
        made = numpy.append(0.0, sizes[events.clip(0)].cumsum())
        self.flops = full + half
        self.moved, self.stalled = self._total(op_trace.moved), self._total(op_trace.stalled)
        self.seconds: Numbers = full / rates.flops + half / rates.half_flops
        self.seconds += _TOUCHES * made / rates.memory

    def _total(self, amounts: list[tuple[int, int]]) -> Numbers:
        positions, sizes = zip(*amounts, strict=True) if amounts else ((), ())
        each = numpy.bincount(numpy.array(positions, int), numpy.array(sizes, float), self._length)
        return each.cumsum(dtype=float)


def step_bounds(stage: Stage) -> list[tuple[int, int]]:
    starts = [position for position, _ in stage.steps] + [len(stage.events)]
    return [(start, end) for start, end in pairwise(starts) if start < end]


def step_costs(run: Run, op_traces: dict[str, OpTrace]) -> list[Cost]:
    """Of each step that was run."""
    rates, costs = Rates.of(run.card), []
    for stage in [stage for stage in run.stages if stage.name in op_traces]:
        op_trace = op_traces[stage.name]
        work = Work(stage, op_trace, rates)
        again = numpy.array(op_trace.recomputed, int).reshape(-1, 2)
        for start, end in step_bounds(stage):
            first, last = again[(start <= again[:, 0]) & (again[:, 0] < end)].T
            flops, seconds = (
                _share((total[last] - total[first]).sum(), total[end] - total[start])
                for total in (work.flops, work.seconds)
            )
            moved, stalled = (total[end] - total[start] for total in (work.moved, work.stalled))
            plain = (work.seconds[end] - work.seconds[start]) / (1 + seconds)
            slowdown = seconds + (rates.seconds_to_move(moved, stalled) / plain if plain else 0)
            size, host = int(moved + stalled), op_trace.peak_host_bytes
            costs.append(Cost(round(flops, 4), size, round(float(slowdown), 3), host))
    return costs


def _share(extra: float, whole: float) -> float:
    return float(extra / (whole - extra)) if whole > extra else 0.0
