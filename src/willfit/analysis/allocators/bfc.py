"""A model of the BFC allocator of TensorFlow and JAX (tsl/framework/bfc_allocator.cc)."""

from collections.abc import Callable

from willfit.analysis.allocators.caching import (
    Block,
    CachingAllocator,
    MiB,
    Pool,
    round_up,
)
from willfit.analysis.allocators.model import ENDLESS_CARD, AllocatorModel
from willfit.formats.capture import AllocatorSettings

BFC_ALIGNMENT = 256
FIRST_REGION = 2 * MiB
MOST_WASTE = 128 * MiB  # in a chunk that is not split

_ROOMY = 1 << 60
_MOST_TRIES, _FINEST_STRIDE, _PRECISION = 100, 64 << 10, 1000


class BfcAllocator(CachingAllocator):
    """Without growth, its first region is the whole limit."""

    def __init__(self, limit: float, settings: AllocatorSettings) -> None:
        super().__init__(limit, settings)
        assert settings.bfc
        self._pool, self._most = Pool(small=False), int(min(limit, _ROOMY))
        self._next_region = FIRST_REGION if settings.bfc.grows else self._most
        self._collects = settings.bfc.framework == "tensorflow"

    def allocate(self, size: int, stream: int) -> Block | None:
        pool = self._pool
        start = self._find(pool, size)
        if start is None:
            start = self._extend(size)
        if start is None and self._release_free_regions(size):
            start = self._extend(size)
        if start is None:
            return None
        found = pool.remove(start)
        if found < 2 * size and found - size < MOST_WASTE:
            return pool, start, found
        pool.add(start + size, found - size)
        return pool, start, size

    def empty_cache(self) -> None:
        """Nothing makes it give memory back."""

    def _extend(self, size: int) -> int | None:
        left = (self._most - self.reserved) // BFC_ALIGNMENT * BFC_ALIGNMENT
        if size > left:
            return None
        had_to_double = size > self._next_region
        while size > self._next_region:
            self._next_region *= 2
        region = min(round_up(self._next_region, BFC_ALIGNMENT), left)
        self._next_region *= 1 if had_to_double else 2
        self._reserve(region)
        start = self._next_address
        self._next_address += region + 1  # the gap keeps regions from merging
        self._pool.segments[start] = region
        self._pool.add(start, region)
        return start

    def _release_free_regions(self, size: int) -> bool:
        pool = self._pool
        free = {at: span for at, span in pool.segments.items() if pool.size_at.get(at) == span}
        if not self._collects or size > self._most - self.reserved + sum(free.values()):
            return False
        for start, span in free.items():
            self._release(pool, start, span)
        return bool(free)


class BfcModel(AllocatorModel):
    is_blind_to_limit = can_expand_segments = is_modelled_on_several_gpus = False
    runs_traced_programs = times_every_convolution = True

    def rounded_size(self, requested: int) -> int:
        return round_up(requested, BFC_ALIGNMENT)

    def start(self, limit: float, capacity: int = ENDLESS_CARD) -> BfcAllocator:
        return BfcAllocator(limit, self.settings)


def least_safe_pool(succeeds: Callable[[int], bool], most_live: int, tries: int) -> int:
    """Blocks lie differently under each limit, so limits can only be sampled.

    They come down in even strides to the first that fails, and that last stride is then halved.
    """
    safe, finest = max(most_live, FIRST_REGION), max(_FINEST_STRIDE, most_live // _PRECISION)
    while not succeeds(safe):
        safe += safe // 4
    safe += min(safe, max(safe // 4, MOST_WASTE))  # the first to succeed may have been lucky
    stride = max((safe - most_live) // min(tries, _MOST_TRIES), finest)
    while not succeeds(safe):
        safe += stride
    has_failed = False
    while stride >= finest:
        if safe - stride >= most_live and succeeds(safe - stride):
            safe -= stride
        else:
            has_failed = True
        stride //= 2 if has_failed else 1
    return safe
