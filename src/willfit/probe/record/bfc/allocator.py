"""Hands the BFC allocator's methods to virtual/c/frameworks/bfc.c, and reads what it sees."""

from __future__ import annotations

import ctypes
from typing import Iterator, Tuple

from ....protocol.kinds import PoolOwner
from ....protocol.records.allocator import PoolConfigured
from ...runtime.session import Session
from .symbols import Symbols

# The address, the size (0 for a free), and all that is then in use.
Change = Tuple[int, int, int]

OWNERS = "tensorflow", "jax"  # numbered as in the card
_METHODS = (
    ["_ZN{}11AllocateRawEmmRKNS_20AllocationAttributesE"],
    ["_ZN{}13DeallocateRawEPv"],
    ["_ZNK{}13RequestedSizeEPKv"],
    ["_ZNK{}13AllocatedSizeEPKv"],
    ["_ZNK{}12AllocationIdEPKv"],
    ["_ZN{}8GetStatsEv"],
    ["_ZN{}10ClearStatsEv"],
    ["_ZN{}4NameB5cxx11Ev", "_ZN{}4NameEv"],
)


def watch_allocator(
    session: Session, symbols: Symbols, owner: PoolOwner, is_old: bool = False
) -> None:
    """Raises LookupError if this build is unlike those that are known."""
    scope = "10tensorflow12BFCAllocator" if is_old else "3tsl12BFCAllocator"
    if owner == "jax":
        symbols.reveal(f"_Z(?:TVN|N|NK){scope}\\w+")
    table = symbols.find(f"_ZTVN{scope if owner == 'jax' else '10tensorflow15GPUBFCAllocator'}E")
    methods = [symbols.find(*(name.format(scope) for name in names)) for names in _METHODS]
    watch = session.library.willfit_watch_bfc
    watch.restype = ctypes.c_bool
    if not watch(OWNERS.index(owner), ctypes.c_void_p(table), words(*methods, is_old)):
        raise LookupError("the allocator's virtual table")


def describe_pool(
    session: Session, name: PoolOwner, grows: bool, fraction: float, fixed_bytes: int = 0
) -> None:
    (ctypes.c_bool * 2).in_dll(session.library, "willfit_pool_grows")[OWNERS.index(name)] = grows
    session.write(PoolConfigured(name, grows, fraction, fixed_bytes))


def words(*numbers: int) -> ctypes.Array[ctypes.c_size_t]:
    return (ctypes.c_size_t * len(numbers))(*numbers)


class Changes:
    """One reader of the card's ring of allocations and frees."""

    def __init__(self, session: Session) -> None:
        library = session.library
        self._length = ctypes.c_size_t.in_dll(library, "willfit_changes_length").value
        self._ring = (ctypes.c_size_t * 3 * self._length).in_dll(library, "willfit_changes")
        self._count = ctypes.c_size_t.in_dll(library, "willfit_change_count")
        self._seen = 0

    def __bool__(self) -> bool:
        return self._seen != self._count.value

    def take(self) -> Iterator[Change]:
        first, self._seen = self._seen, self._count.value
        for position in range(max(first, self._seen - self._length), self._seen):
            address, size, in_use = self._ring[position % self._length]
            yield address, size, in_use
