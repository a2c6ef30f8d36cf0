"""Records of how the whole job is covered. A later one on a subject replaces the earlier."""

from __future__ import annotations

from typing import NamedTuple

from ..remarks import UncoveredKind


class ConditionChanged(NamedTuple):
    """It turned out a new way, in the iteration that made the last so many allocations."""

    allocations: int
    condition: str
    where: str


class ScoutingBegan(NamedTuple):
    """Until it ends, only the blocks that outlive it are recorded."""


class SkipFailed(NamedTuple):
    where: str


class LeftUncovered(NamedTuple):
    number: int
    kind: UncoveredKind
    where: str
    code: str
    why: str  # empty once it has been covered after all


class LoopTimed(NamedTuple):
    where: str
    code: str
    iterations: int
    seconds: float


class DataSeen(NamedTuple):
    number: int
    name: str
    seen: int
    unseen: int
    varies: bool
    is_capped: bool


class SideTried(NamedTuple):
    where: str
    counts: bool  # not if the job has since taken it, or has shown that it never will


class ForkBegan(NamedTuple):
    """The records up to its end are a fork's, which took the other side of a branch."""

    where: str
    code: str
    peak: int


class ForkEnded(NamedTuple):
    """The records that follow are the process's own again."""
