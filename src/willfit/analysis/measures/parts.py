"""What an allocation holds: one tensor or, under XLA, many."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from willfit.analysis.measures.kinds import kind_by_phase, weight_shapes
from willfit.formats.capture import Stage


class Part(NamedTuple):
    position: int  # at which it was allocated
    requested: int
    block: int
    site: int
    tensor: int
    kind: str
    is_padding: bool = False  # what XLA's layout leaves between the others


class Parts:
    def __init__(self, stage: Stage, kinds: list[str]) -> None:
        self._stage, self._kinds = stage, kinds
        self.packed = {each.bytes: each.pieces for each in stage.use.packed}

    @cached_property
    def _weight_shapes(self) -> set[tuple[int, ...]]:
        return weight_shapes(self._stage)

    def of(self, row: int, position: int) -> Iterator[Part]:
        stage, rows = self._stage, self._stage.allocations
        size, block = rows.requested[row], rows.block[row]
        whole = Part(position, size, block, rows.site[row], rows.tensor[row], self._kinds[row])
        if whole.tensor >= 0 or not self.packed.get(size):
            yield whole
            return
        for piece in self.packed[size]:
            kind = kind_by_phase(stage, stage.sites[piece.site], piece.tensor, self._weight_shapes)
            taken = min(piece.bytes, block)
            block -= taken
            yield Part(position, piece.bytes, taken, piece.site, piece.tensor, kind)
        yield whole._replace(block=block, is_padding=True)
