"""Tells when all of a job's processes have done nothing but wait for a while."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

_LOOK_SECONDS = 1.0
# Waiting processes still poll. Work is more than this share of a core, or a download.
_IDLE_SHARE = 0.03
_IDLE_BYTES = 1 << 20


class Stall:
    def __init__(self, living: Callable[[], Iterable[int]], seconds: float) -> None:
        self._living, self._seconds = living, seconds
        self._marks: dict[int, tuple[float, int]] = {}
        self._since = self._looked = time.monotonic()

    def has_lasted(self) -> bool:
        now = time.monotonic()
        if now - self._looked < _LOOK_SECONDS:
            return False
        self._looked = now
        work = {pid: _work(pid) for pid in self._living()}
        if work.keys() != self._marks.keys() or any(
            seconds - self._marks[pid][0] > _IDLE_SHARE * self._seconds
            or written - self._marks[pid][1] > _IDLE_BYTES
            for pid, (seconds, written) in work.items()
        ):
            self._marks, self._since = work, now
        return now - self._since >= self._seconds


def _work(pid: int) -> tuple[float, int]:
    """The CPU time that it has had, and the bytes that it has written."""
    ticks = written = 0
    with suppress(OSError, ValueError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
        ticks = sum(map(int, fields[11:13]))
        written = int(Path(f"/proc/{pid}/io").read_text().partition("wchar:")[2].partition("\n")[0])
    return ticks / os.sysconf("SC_CLK_TCK"), written
