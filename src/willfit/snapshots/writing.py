"""Writes a capture as a snapshot, for PyTorch's viewer at pytorch.org/memory_viz."""

import math
import pickle
from dataclasses import replace
from typing import Any

from willfit.analysis.allocators import model_of
from willfit.analysis.allocators.caching import Block, CachingAllocator, Pool
from willfit.analysis.result import Result
from willfit.errors import UsageError
from willfit.formats.capture import EMPTY_CACHE, Capture, Run, Stage

Record = dict[str, Any]

_FIRST_ADDRESS = 1 << 40


def dump_snapshot(capture: Capture, result: Result) -> bytes:
    """Of the stage that has the result's peak."""
    if result.peak is None:
        raise UsageError("The job allocated nothing, so there is no snapshot to write.")

    def closeness(run: Run) -> tuple[bool, bool]:
        capability = ".".join(map(str, run.card.compute_capability))
        return run.card.name == result.card.name, capability == result.card.compute_capability

    stages = (s for run in sorted(capture.runs, key=closeness, reverse=True) for s in run.stages)
    history = _History(next(stage for stage in stages if stage.name == result.peak.stage))
    # The first key marks the file as one that may be replaced.
    snapshot = {"willfit": 1, "segments": history.segments(), "device_traces": [history.trace]}
    return pickle.dumps(snapshot, protocol=4)


class _History:
    """A capture has no addresses, so the model of the allocator lays the blocks out again."""

    def __init__(self, stage: Stage) -> None:
        self._rows = stage.allocations
        self._settings = replace(stage.allocator, expandable=False, driver_pool=False)
        self._allocator = CachingAllocator(math.inf, self._settings)
        self._live: dict[int, Block] = {}
        self._segments: dict[int, tuple[Pool, int, int]] = {}  # by start: its pool, size and stream
        frames = [{"filename": f.file, "line": f.line, "name": f.function} for f in stage.frames]
        self._stacks = [[frames[index] for index in site.frames] for site in stage.sites]
        self.trace: list[Record] = []
        for event in stage.events:
            if event == EMPTY_CACHE:
                self._empty_cache()
            elif event < 0:
                self._free(-event - 1)
            else:
                self._allocate(event - 1)

    def _record(self, action: str, start: int, size: int, stream: int, row: int | None) -> None:
        frames = [] if row is None else self._stacks[self._rows.site[row]]
        place = {"device_free": 0} if action == "oom" else {"addr": _FIRST_ADDRESS + start}
        self.trace.append(
            {"action": action, **place, "size": size, "stream": stream, "frames": frames}
        )

    def _allocate(self, row: int) -> None:
        requested, stream = self._rows.requested[row], self._rows.stream[row]
        if not self._rows.block[row]:
            self._empty_cache()
            self._record("oom", 0, requested, stream, row)
            return
        block = self._allocator.allocate(model_of(self._settings).rounded_size(requested), stream)
        assert block  # there is no limit
        pool, start, _ = self._live[row] = block
        if start in pool.segments and start not in self._segments:
            self._segments[start] = pool, pool.segments[start], stream
            self._record("segment_alloc", start, pool.segments[start], stream, row)
        self._record("alloc", start, requested, stream, row)

    def _free(self, row: int) -> None:
        block = self._live.pop(row)
        self._allocator.free(block)
        for action in "free_requested", "free_completed":
            self._record(action, block[1], self._rows.requested[row], self._rows.stream[row], row)

    def _empty_cache(self) -> None:
        self._allocator.empty_cache()
        for start, (pool, size, stream) in list(self._segments.items()):
            if start not in pool.segments:
                del self._segments[start]
                self._record("segment_free", start, size, stream, None)

    def segments(self) -> list[Record]:
        rows_at = {start: row for row, (_, start, _) in self._live.items()}
        return [self._segment(start, rows_at) for start in self._segments]

    def _segment(self, start: int, rows_at: dict[int, int]) -> Record:
        pool, total, stream = self._segments[start]
        blocks: list[Record] = []
        at = start
        while at < start + total:
            row = rows_at.get(at)
            size = pool.size_at[at] if row is None else self._live[row][2]
            blocks.append(
                {
                    "address": _FIRST_ADDRESS + at,
                    "size": size,
                    "requested_size": 0 if row is None else self._rows.requested[row],
                    "state": "inactive" if row is None else "active_allocated",
                    "frames": [] if row is None else self._stacks[self._rows.site[row]],
                }
            )
            at += size
        used = sum(block["size"] for block in blocks if block["state"] != "inactive")
        return {
            "device": 0,
            "address": _FIRST_ADDRESS + start,
            "total_size": total,
            "allocated_size": used,
            "active_size": used,
            "requested_size": sum(block["requested_size"] for block in blocks),
            "stream": stream,
            "segment_type": "small" if pool.small else "large",
            "segment_pool_id": (0, 0),
            "is_expandable": False,
            "frames": [],
            "blocks": blocks,
        }
