"""One run of the job, and what it needs."""

from dataclasses import dataclass
from functools import cached_property

from willfit.analysis.result import Result
from willfit.fixes.settings.setting import Changes
from willfit.formats.capture import Run


class CancelledError(Exception):
    """The user has interrupted the search, or its budget has ended."""


@dataclass(frozen=True, eq=False)
class Trial:
    changes: Changes
    run: Run
    result: Result
    is_whole: bool
    is_faithful: bool  # started as the user would start it, or in a fork known to do the same
    problem: str  # why it did not do the job

    @property
    def allocated(self) -> int:
        return max((stage.allocated_bytes for stage in self.result.stages), default=0)

    @cached_property
    def sizes(self) -> set[tuple[str, int]]:
        """Of all its tensors, by phase: half a training batch may be the one that is evaluated."""
        return {
            (stage.sites[site].phase, size)
            for stage in self.run.stages
            for site, size in zip(stage.allocations.site, stage.allocations.requested, strict=True)
        }

    @property
    def high(self) -> int:
        return self.result.need_range_bytes[1]

    @property
    def room(self) -> int:
        return self.result.card.capacity_bytes - self.result.card.in_use_bytes

    @property
    def has_room(self) -> bool:
        """As far as was seen."""
        is_judged = self.result.verdict in ("fits", "unknown") and not self.run.was_refused
        return not self.problem and is_judged and self.high <= self.room

    @property
    def is_proof(self) -> bool:
        return self.is_whole and self.is_faithful


def trains(run: Run) -> bool:
    return any(site.phase == "backward" for stage in run.stages for site in stage.sites)
