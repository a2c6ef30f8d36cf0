"""Moves saved tensors to pinned host memory, oldest first, and back just before they are used.

Only a storage that autograd alone holds is moved. Moving any other would free nothing, and the
script could still change it.
"""

from __future__ import annotations

import itertools
import weakref
from typing import Any

import torch

from ..card import CardAccess
from ..saving import Saved
from .host_copies import HostCopy, movable_storage

_LONGEST_FLIGHT = 16  # in later saves; by then a copy has probably ended
_FARTHEST_AHEAD = 32


class _OffloadedSave(HostCopy):
    """A storage, however many saved tensors lie in it."""

    def __init__(self, offload: Offload, card: CardAccess, storage: Any, number: int) -> None:
        super().__init__(card, storage)
        self.offload, self.number = offload, number
        self.holders = 0
        self.sent_at: int | None = None

    def __del__(self) -> None:
        super().__del__()
        self.take_back()

    def take_back(self) -> None:
        if self.sent_at is not None:
            self.offload.sent_bytes -= self.size
            self.sent_at = None


class _Movable(Saved):
    __slots__ = ("_entry",)

    def __init__(self, tensor: Any, entry: _OffloadedSave) -> None:
        super().__init__(tensor)
        self._entry = entry
        entry.holders += 1

    def __del__(self) -> None:
        self._entry.holders -= 1

    def unpack(self) -> Any:
        offload = self._entry.offload
        with offload.lock:  # another thread may be running a forward pass
            offload.use(self._entry)
            return super().unpack()


class Offload:
    def __init__(self, card: CardAccess, most_bytes: int, in_flight_bytes: int) -> None:
        self._card, self._most_bytes, self._window = card, most_bytes, in_flight_bytes
        self.lock = card.lock
        self.sent_bytes = self._saves = 0
        self._numbers = itertools.count()
        weak: Any = weakref.WeakValueDictionary
        self._by_storage, self._by_number = weak(), weak()
        self._resident, self._leaving = weak(), weak()  # by number, least recently used first

    def keep(self, tensor: Any) -> Saved:
        with self.lock:
            return self._keep(tensor)

    def _keep(self, tensor: Any) -> Saved:
        self._saves += 1
        if self._card.may_move():
            self._release(self._window)
        base = tensor if tensor._base is None else tensor._base
        is_weight = isinstance(base, torch.nn.Parameter)
        storage = None if is_weight else movable_storage(self._card, tensor)
        if storage is None or not self._card.may_move():
            return Saved(tensor)
        entry = self._by_storage.get(storage._cdata)
        if entry is None:
            entry = _OffloadedSave(self, self._card, storage, next(self._numbers))
            self._by_storage[storage._cdata] = entry
            self._by_number[entry.number] = self._resident[entry.number] = entry
        return _Movable(tensor, entry)

    def send_oldest(self) -> bool:
        with self.lock:
            return self._send_oldest()

    def _send_oldest(self) -> bool:
        if self.sent_bytes >= self._most_bytes:
            return False
        entry = next((e for e in self._resident.values() if e.is_held_only_by(e.holders)), None)
        if entry is None:
            return False
        entry.send()
        entry.sent_at = self._saves
        self.sent_bytes += entry.size
        self._leaving[entry.number] = self._resident.pop(entry.number)
        self._release(self._window)
        return True

    def _release(self, window: int) -> None:
        leaving = list(self._leaving.values())
        in_flight = sum(entry.size for entry in leaving)
        for entry in leaving:
            if in_flight <= window and self._saves - entry.sent_at < _LONGEST_FLIGHT:
                return
            in_flight -= entry.size
            self._leaving.pop(entry.number).release()

    def use(self, entry: _OffloadedSave) -> None:
        self._leaving.pop(entry.number, None)
        self._release(0)
        self._bring_back(entry)
        entry.wait()
        # Backward takes them in the reverse of the order in which they were saved.
        ahead = 0
        for number in range(entry.number - 1, entry.number - _FARTHEST_AHEAD, -1):
            following = self._by_number.get(number)
            ahead += following.size if following else 0
            if ahead > self._window:
                break
            if following and following.is_away and self._card.may_move():
                self._bring_back(following)

    def _bring_back(self, entry: _OffloadedSave) -> None:
        entry.fetch()
        entry.forget_copy()
        entry.take_back()
        self._resident.pop(entry.number, None)
        self._resident[entry.number] = entry
