"""Moves a storage's bytes to the host and back. Its tensors keep their shapes and identity."""

from __future__ import annotations

from typing import Any

import torch

from ..card import MOVERS, CardAccess

SMALLEST_BYTES = 1 << 18  # a copy's fixed cost outweighs less


class HostCopy:
    """No block is given to `record_stream`, whose frees would depend on timing. Each is held
    until its copy is seen to have ended, so a dry run allocates just as the real one does."""

    kind = "activations"

    def __init__(self, card: CardAccess, storage: Any) -> None:
        self._card, self._storage = card, storage
        self._host: Any = None
        self._event: Any = None
        self.size: int = storage.nbytes()
        self.is_away = False

    def __del__(self) -> None:
        self.settle()  # or the copy would write to a block that is in new use

    def settle(self) -> None:
        """The host waits for the copy."""
        if self._event is not None:
            self._event.synchronize()
            self._event = None

    def is_held_only_by(self, tensors: int) -> bool:
        return bool(torch._C._storage_Use_Count(self._storage._cdata) <= tensors + 1)

    def send(self) -> None:
        """Start a copy to the host, unless the one there is still good."""
        self.wait()
        if self._host is None:
            self._host = self._card.pinned(self.size)
            self._event = self._card.start_copy(self._host, self._storage, False, self.kind)

    def release(self) -> None:
        self.settle()
        self._card.await_side_streams(MOVERS[self.kind])
        self._storage.resize_(0)
        self.is_away = True

    def fetch(self) -> None:
        """Start the copy back."""
        if self.is_away:
            self._storage.resize_(self.size)
            self._event = self._card.start_copy(self._host, self._storage, True, self.kind)
            self.is_away = False

    def wait(self) -> None:
        """Later kernels wait for the copy. The host does not."""
        if self._event is not None:
            self._card.await_copy(self._event)
            self._event = None

    def forget_copy(self) -> None:
        """PyTorch reuses pinned memory only once its copies have ended."""
        self._host = None


def movable_storage(card: CardAccess, tensor: Any) -> Any:
    """Or None, if it is too small or not ours to resize."""
    if not card.holds(tensor):
        return None
    storage = tensor.untyped_storage()
    return storage if storage.nbytes() >= SMALLEST_BYTES and storage.resizable() else None
