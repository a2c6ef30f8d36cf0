"""A history gives what was asked for. The size of the block that was given is worked out here."""

from willfit.analysis.allocators import model_of
from willfit.analysis.allocators.caching import LARGEST_SMALL
from willfit.snapshots.trace import Entry, Trace


class Blocks:
    """A large block is not split if what would be left, up to its neighbour, is small."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        # By their address in units of LARGEST_SMALL: no two of either kind are closer than that.
        self._large_starts: dict[int, int] = {}
        self._segment_ends = {end // LARGEST_SMALL: end for end in trace.segment_ends}
        for entry in reversed(trace.entries):
            if entry.action.startswith("segment"):
                self._set_end(entry, exists=entry.action == "segment_free")

    def _set_end(self, segment: Entry, exists: bool) -> None:
        end = segment.address + segment.requested
        if exists:
            self._segment_ends[end // LARGEST_SMALL] = end
        else:
            self._segment_ends.pop(end // LARGEST_SMALL, None)

    def follow(self, entry: Entry) -> int:
        """Give it every entry in order. Returns the size of the block that one allocates, or 0."""
        if entry.action.startswith("segment"):
            self._set_end(entry, exists=entry.action == "segment_alloc")
        elif entry.action == "free" and entry.requested > LARGEST_SMALL:
            self._large_starts.pop(entry.address // LARGEST_SMALL, None)
        if entry.action != "alloc":
            return 0
        size = model_of(self._trace.settings).rounded_size(entry.requested)
        if size > LARGEST_SMALL and not self._trace.settings.expandable:
            self._large_starts[entry.address // LARGEST_SMALL] = entry.address
            size += self._remainder(entry.address + size)
        return entry.block or size

    def _remainder(self, end: int) -> int:
        gaps = (
            edges.get(end // LARGEST_SMALL + step, -1) - end
            for edges in (self._large_starts, self._segment_ends)
            for step in (0, 1)
        )
        return min((gap for gap in gaps if 0 <= gap <= LARGEST_SMALL), default=0)
