"""A model of PyTorch's caching allocator (c10/cuda/CUDACachingAllocator.cpp) under a limit.

Only what decides the bytes that it holds: rounding, best fit, splitting, merging and release.
"""

from bisect import bisect_left, insort

from willfit.analysis.allocators.model import ENDLESS_CARD, AllocatorModel
from willfit.formats.capture import AllocatorSettings

MiB = 1 << 20
SMALLEST_BLOCK = 512
LARGEST_SMALL = MiB
SMALL_SEGMENT = 2 * MiB
OWN_SEGMENT_FROM = 10 * MiB
DRIVER_CHUNK = 32 * MiB


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class Pool:
    """The free blocks of one stream and size class."""

    def __init__(self, small: bool) -> None:
        self.small = small
        self.by_size: list[tuple[int, int]] = []
        self.size_at: dict[int, int] = {}
        self.start_of_end: dict[int, int] = {}
        self.segments: dict[int, int] = {}
        self.holes: dict[int, int] = {}  # unmapped stretches of its expandable segments

    def add(self, start: int, size: int) -> None:
        if start in self.start_of_end:
            start = self.start_of_end[start]
            size += self.remove(start)
        if start + size in self.size_at:
            size += self.remove(start + size)
        insort(self.by_size, (size, start))
        self.size_at[start] = size
        self.start_of_end[start + size] = start

    def remove(self, start: int) -> int:
        size = self.size_at.pop(start)
        del self.start_of_end[start + size]
        del self.by_size[bisect_left(self.by_size, (size, start))]
        return size


Block = tuple[Pool, int, int]


class CachingAllocator:
    def __init__(self, limit: float, settings: AllocatorSettings) -> None:
        self.limit = limit
        self.reserved = self.peak_reserved = 0
        self._pools: dict[tuple[int, bool], Pool] = {}
        self._next_address = 0
        self._abandoned = 0
        self._oversize = settings.max_split_bytes if settings.max_split_bytes > 0 else 1 << 80
        self._segment, self._rounding = settings.segment_bytes, settings.rounding_bytes

    def allocate(self, size: int, stream: int) -> Block | None:
        key = stream, size <= LARGEST_SMALL
        pool = self._pools.get(key) or self._pools.setdefault(key, Pool(small=key[1]))
        start = self._find(pool, size)
        if start is None:
            start = self._grow(pool, size)
        if start is None and self._release_oversize(pool, size):
            start = self._grow(pool, size)
        if start is None:
            self.empty_cache()
            start = self._grow(pool, size)
        if start is None:
            return None
        found = pool.remove(start)
        if not self._splits(pool, size, found - size):
            return pool, start, found
        pool.add(start + size, found - size)
        return pool, start, size

    def free(self, block: Block) -> None:
        pool, start, size = block
        pool.add(start, size)

    def hold_privately(self, size: int, may_empty_cache: bool) -> bool:
        if may_empty_cache and self.reserved + size > self.limit:
            self.empty_cache()
        return self._reserve(size)

    def abandon(self, size: int) -> None:
        """What an ended private pool held goes back with the rest of the cache."""
        self._abandoned += size

    def empty_cache(self) -> None:
        self.reserved -= self._abandoned
        self._abandoned = 0
        for pool in self._pools.values():
            for start, size in list(pool.size_at.items()):
                self._release(pool, start, size)

    def _find(self, pool: Pool, size: int) -> int | None:
        index = bisect_left(pool.by_size, (size,))
        if index == len(pool.by_size):
            return None
        return self._unless_wasteful(size, *pool.by_size[index])

    def _unless_wasteful(self, size: int, found: int, start: int) -> int | None:
        wasteful = self._oversize if size < self._oversize else size + self._rounding
        return None if found >= wasteful else start

    def _splits(self, pool: Pool, size: int, remainder: int) -> bool:
        if pool.small:
            return remainder >= SMALLEST_BLOCK
        return remainder > LARGEST_SMALL and size < self._oversize

    def _reserve(self, size: int) -> bool:
        if self.reserved + size > self.limit:
            return False
        self.reserved += size
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        return True

    def _grow(self, pool: Pool, size: int) -> int | None:
        if pool.small:
            size = SMALL_SEGMENT
        else:
            size = self._segment if size < OWN_SEGMENT_FROM else round_up(size, SMALL_SEGMENT)
        if not self._reserve(size):
            return None
        start = self._next_address
        self._next_address += size + 1  # the gap keeps segments from merging
        pool.segments[start] = size
        pool.add(start, size)
        return start

    def _release(self, pool: Pool, start: int, size: int) -> None:
        if pool.segments.get(start) == size:
            del pool.segments[start]
            self.reserved -= pool.remove(start)

    def _release_oversize(self, pool: Pool, size: int) -> bool:
        """With max_split_size_mb, whole large blocks go before the rest of the cache does."""
        wanted = max(size, self._oversize)
        candidates = pool.by_size[bisect_left(pool.by_size, (self._oversize,)) :]
        enough = [block for block in candidates if block[0] >= wanted][:1]
        for found, start in enough or reversed(candidates):
            self._release(pool, start, found)
            wanted -= found
            if wanted <= 0:
                return True
        return False


class ExpandableAllocator(CachingAllocator):
    """expandable_segments: stretches of addresses that are mapped and unmapped by the page.

    Each is an eighth longer than the card, so the card's size can change where a block lands.
    """

    def __init__(self, limit: float, settings: AllocatorSettings, capacity: int) -> None:
        super().__init__(limit, settings)
        self._span = capacity + capacity // 8

    def _find(self, pool: Pool, size: int) -> int | None:
        blocks, index = pool.by_size, bisect_left(pool.by_size, (size,))
        if index == len(blocks):
            return None

        def room(found: int, start: int) -> int:
            return found + pool.holes.get(start + found, 0)

        while index + 1 < len(blocks) and room(*blocks[index + 1]) < room(*blocks[index]):
            index += 1
        return self._unless_wasteful(size, *blocks[index])

    def _splits(self, pool: Pool, size: int, remainder: int) -> bool:
        return remainder >= SMALLEST_BLOCK

    def _grow(self, pool: Pool, size: int) -> int | None:
        for hole in sorted(pool.holes):
            start = end = pool.start_of_end.get(hole, hole)
            while end - start < size and (more := pool.size_at.get(end) or pool.holes.get(end)):
                end += more
            if end - start >= size:
                break
        else:
            start, span = self._next_address, round_up(max(self._span, size), self._page(pool))
            pool.holes[start] = span
            # The gap keeps segments from merging, and pages of either size aligned.
            self._next_address = round_up(start + span + 1, SMALL_SEGMENT * self._segment)
        while (mapped := pool.size_at.get(start, 0)) < size:
            hole = start + mapped
            length = min(round_up(size - mapped, self._page(pool)), pool.holes[hole])
            if not self._reserve(length):
                return None
            if rest := pool.holes.pop(hole) - length:
                pool.holes[hole + length] = rest
            pool.add(hole, length)
        return start

    def _release(self, pool: Pool, start: int, size: int) -> None:
        page = self._page(pool)
        first, last = round_up(start, page), (start + size) // page * page
        if first >= last:
            return
        pool.remove(start)
        for piece, end in (start, first), (last, start + size):
            if piece < end:
                pool.add(piece, end - piece)
        self.reserved -= last - first
        first = next((hole for hole, span in pool.holes.items() if hole + span == first), first)
        pool.holes[first] = last + pool.holes.pop(last, 0) - first

    def _release_oversize(self, pool: Pool, size: int) -> bool:
        return False

    def _page(self, pool: Pool) -> int:
        return SMALL_SEGMENT if pool.small else self._segment


class DriverPool(CachingAllocator):
    """backend:cudaMallocAsync, as in virtual/c/cuda/pool.c: the bytes in use, in whole chunks."""

    def __init__(self, limit: float, settings: AllocatorSettings) -> None:
        super().__init__(limit, settings)
        self._pool, self._used = Pool(small=False), 0

    def allocate(self, size: int, stream: int) -> Block | None:
        if not self._reserve(max(0, round_up(self._used + size, DRIVER_CHUNK) - self.reserved)):
            return None
        self._used += size
        return self._pool, 0, size

    def free(self, block: Block) -> None:
        self._used -= block[2]

    def empty_cache(self) -> None:
        self.reserved = round_up(self._used, DRIVER_CHUNK)


class CachingModel(AllocatorModel):
    is_blind_to_limit = can_expand_segments = is_modelled_on_several_gpus = True
    runs_traced_programs = times_every_convolution = False

    def rounded_size(self, requested: int) -> int:
        settings = self.settings
        if settings.divisions and requested >= SMALLEST_BLOCK:
            power = requested.bit_length() - 1
            divisions = settings.divisions[min(max(power - 20, 0), len(settings.divisions) - 1)]
            if divisions > 1 and requested > SMALLEST_BLOCK * divisions:
                return round_up(requested, (1 << power) // divisions)
        return round_up(requested, SMALLEST_BLOCK)

    def start(self, limit: float, capacity: int = ENDLESS_CARD) -> CachingAllocator:
        settings = self.settings
        if settings.driver_pool:
            return DriverPool(limit, settings)
        if settings.expandable:
            return ExpandableAllocator(limit, settings, capacity)
        return CachingAllocator(limit, settings)
