"""Predicts the top of need's range at values of a setting that have not been tried."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from willfit.analysis.allocators import model_of
from willfit.analysis.allocators.replay import Replay
from willfit.analysis.measures.bfc_need import need_of_stage
from willfit.fixes.trials.trial import Trial
from willfit.formats.capture import CardSpec, Convolution, Stage
from willfit.protocol.records.marks import Recurrent, Scratch

Curve = Callable[[float], float]
_MOST_EVENTS = 200_000  # past this the points of a curve cost as much as a trial
_STEEPEST = 4.0  # as a correlation of every pixel with every other grows with an image's side


def power_curve(points: dict[float, Trial], usual_power: float, moves_floor: bool) -> Curve:
    """Through the two trials that came nearest to filling the card."""
    nearest = sorted(points.items(), key=lambda point: abs(point[1].high - point[1].room))[:2]
    (x1, y1), *rest = [(x, trial.high) for x, trial in nearest]
    results = [trial.result for _, trial in nearest]
    base = min(r.overhead.get("context", 0) if moves_floor else r.floor_bytes for r in results)
    if not rest:
        return lambda x: base + (y1 - base) * (x / x1) ** usual_power
    x2, y2 = rest[0]
    power = 1.0
    if (moves_floor or usual_power > 1) and min(y1, y2) > base:
        power = min(max(math.log((y2 - base) / (y1 - base)) / math.log(x2 / x1), 1), _STEEPEST)
    slope = max(0, (y2 - y1) / (x2**power - x1**power))
    return lambda x: y1 + slope * (x**power - x1**power)


def replayed_curve(points: dict[float, Trial], card: CardSpec) -> Curve | None:
    """Each tensor's size is a straight line in the batch, so two runs give the trace at any other.

    Replaying that trace foresees the gaps between tensors, which no smooth curve can.
    """
    ordered = sorted(points.items(), key=lambda point: not point[1].is_whole)
    if len(ordered) < 2 or any(trial.run.was_refused for trial in points.values()):
        return None
    (x1, first), (x2, second) = ordered[:2]
    name = first.result.peak.stage if first.result.peak else None
    stages = [next((s for s in t.run.stages if s.name == name), None) for t in (first, second)]
    stage, other = stages
    if not stage or not other or stage.use.private or len(stage.events) > _MOST_EVENTS:
        return None
    sizes = _sizes_in(other, stage)

    @cache
    def curve(x: float) -> float:
        stretched = _stretch(stage, other, sizes, (x - x1) / (x2 - x1))
        stretched.use.peak_reserved = Replay(stretched).under(math.inf).peak_reserved
        run = replace(first.run, stages=[stretched if s is stage else s for s in first.run.stages])
        return need_of_stage(stretched, run, first.result.card.in_use_bytes).need_range(card)[1]

    return curve


def _rows_by_place(stage: Stage) -> dict[Hashable, list[int]]:
    places = [
        (site.phase, site.module, site.operation, *(stage.frames[i].line for i in site.frames))
        for site in stage.sites
    ]
    rows: dict[Hashable, list[int]] = defaultdict(list)
    for row, site in enumerate(stage.allocations.site):
        rows[places[site]].append(row)
    return rows


def _sizes_in(other: Stage, stage: Stage) -> list[int]:
    """For each of the stage's allocations, the size of its like in the other run."""
    own, theirs = stage.allocations.requested, other.allocations.requested
    their_rows, sizes = _rows_by_place(other), list(own)
    for place, rows in _rows_by_place(stage).items():
        becomes: dict[int, int] = {}
        for row, their_row in zip(rows, their_rows.get(place, ()), strict=False):
            becomes.setdefault(own[row], theirs[their_row])
        for row in rows:
            sizes[row] = becomes.get(own[row], own[row])
    return sizes


def _stretch(stage: Stage, other: Stage, sizes: list[int], share: float) -> Stage:
    def between(own: int, theirs: int) -> int:
        return max(1, round(own + (theirs - own) * share))

    def convolution(own: Convolution, theirs: Convolution) -> Convolution:
        inputs = tuple(map(between, own.input, theirs.input))
        return replace(own, input=inputs, output=tuple(map(between, own.output, theirs.output)))

    def sized(kind: type[Scratch | Recurrent]) -> list[tuple[int, NamedTuple]]:
        own: list[tuple[int, Scratch | Recurrent]] = stage.marked(kind)
        pairs = zip(own, other.marked(kind), strict=False)
        becomes = {a.bytes: b.bytes for (_, a), (_, b) in reversed(list(pairs))}
        return [(at, kind(between(size, becomes.get(size, size)))) for at, (size,) in own]

    marks = [each for each in stage.marks if not isinstance(each[1], Scratch | Recurrent)]
    requested = list(map(between, stage.allocations.requested, sizes))
    blocks = list(map(model_of(stage.allocator).rounded_size, requested))
    paired = list(map(convolution, stage.use.convolutions, other.use.convolutions))
    return replace(
        stage,
        allocations=replace(stage.allocations, requested=requested, block=blocks),
        use=replace(stage.use, convolutions=paired + stage.use.convolutions[len(paired) :]),
        marks=marks + sized(Scratch) + sized(Recurrent),
    )
