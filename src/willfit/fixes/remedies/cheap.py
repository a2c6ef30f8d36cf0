"""The remedies that cost next to nothing. Each is taken wherever a run shows that it would help."""

from collections.abc import Callable
from dataclasses import replace

import numpy

from willfit.analysis.measures.need import StageNeed
from willfit.analysis.measures.usage import Usage
from willfit.fixes.remedies.host import has_expandable_segments
from willfit.formats.capture import Site
from willfit.protocol.remedies import Remedies

_NOTABLE = 0.02  # of the room
_LARGEST_PIECE = 64 << 20
_PIECES_IN_ROOM = 64


def piece_bytes(room: int) -> int:
    return max(1 << 20, min(_LARGEST_PIECE, room // _PIECES_IN_ROOM >> 20 << 20))


def with_cheap_remedies(
    remedies: Remedies, stage_need: StageNeed, target: float, room: int
) -> Remedies:
    usage, stage = stage_need.usage, stage_need.stage

    def is_in(site: Site, function: str) -> bool:
        frames = (stage.frames[index] for index in site.frames)
        return any(frame.package == "torch" and frame.function == function for frame in frames)

    def is_loss(site: Site) -> bool:
        return is_in(site, "cross_entropy") or site.operation.startswith("NllLoss")

    def is_step(site: Site) -> bool:
        return site.phase == "optimizer" and is_in(site, "step")

    piece = piece_bytes(room)
    if _most_while_over(usage, is_loss, target) > max(4 * piece, _NOTABLE * room):
        remedies = replace(remedies, loss_piece_bytes=piece)
    if _most_while_over(usage, is_step, target) > 2 * piece:
        remedies = replace(remedies, step_piece_bytes=piece)
    if is_fragmented(stage_need, room):
        remedies = replace(remedies, expandable_segments=True)
    return remedies


def is_fragmented(stage_need: StageNeed, room: int) -> bool:
    """In a way that expandable segments could help with, on this machine."""
    waste = stage_need.pool_bytes - stage_need.usage.allocated_bytes + stage_need.scratch_margin
    return waste > _NOTABLE * room and could_expand(stage_need)


def could_expand(stage_need: StageNeed) -> bool:
    settings = stage_need.stage.allocator
    return not (settings.expandable or settings.driver_pool) and has_expandable_segments()


def _most_while_over(usage: Usage, is_wanted: Callable[[Site], bool], target: float) -> float:
    """Of the bytes that such sites have alive, state apart."""
    stage, rows = usage.stage, usage.stage.allocations
    wanted = numpy.array([is_wanted(site) for site in stage.sites])[rows.site]
    alive = usage.lives.running_total(usage.lives.blocks * wanted * ~usage.are_of("optimizer"))
    return float(alive[usage.allocated_after > target].max(initial=0))
