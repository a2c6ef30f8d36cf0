"""Ballast from PyTorch's own allocator."""

from __future__ import annotations

import ctypes
from typing import Any

import torch

from ...runtime.session import Session
from ...values.torch.rings import Ring
from ..gauges import Gauges
from ..jump.ballast import Ballast

_MOST_KEPT = 4096
_UNIT = 512  # to which the allocator rounds each request up


class TensorBallast(Ballast):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._blocks = Gauges(session).blocks
        self._frees = Ring(session.library, "willfit_freed", "willfit_frees")
        self._made = ctypes.c_size_t.in_dll(session.library, "willfit_blocks_made")
        self._devices: dict[int, int] = {}  # of the blocks that were counted, by address

    def blocks(self) -> int:
        return self._blocks.value

    def mark(self) -> int:
        return self._made.value

    def kept_between(self, first: int, end: int) -> dict[int, int]:
        found = (ctypes.c_size_t * 3 * _MOST_KEPT)()
        first_, end_, room = map(ctypes.c_size_t, (first, end, _MOST_KEPT))
        count = self._session.library.willfit_blocks_kept(first_, end_, found, room)
        self._devices = {address: device for address, _, device in found[:count]}
        # How growth is shared among devices is not known, so such a loop is run in full.
        is_known = len(set(self._devices.values())) == 1 and count < _MOST_KEPT
        return {at: size + -size % _UNIT for at, size, _ in found[:count]} if is_known else {}

    def _allocate(self, size: int, like: int) -> Any:
        device = torch.device("cuda", self._devices.get(like, torch.cuda.current_device()))
        return torch.empty(size, dtype=torch.uint8, device=device)

    def _newly_freed(self) -> set[int]:
        return set(self._frees.take()[0])
