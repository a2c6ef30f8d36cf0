"""Finds out, by rehearsing the job as it is, how much of a trial may be left out."""

from collections.abc import Callable
from dataclasses import dataclass

from willfit.fixes.trials.itinerary import FIRST_STEPS, Itinerary, itinerary_through, rows_in
from willfit.fixes.trials.trial import Trial

NOTABLE = 0.01  # of the peak
_COMPARED_STEPS = range(2)


@dataclass(frozen=True)
class Shortcuts:
    reference: Trial  # the job as it is, cut short as other trials will be
    itinerary: Itinerary | None = None
    may_fork: bool = False  # from an interpreter that has the libraries
    is_fork_faithful: bool = False  # it asked for the very same bytes, so it may verify a plan


def find_shortcuts(
    baseline: Trial, can_fork: bool, rehearse: Callable[[Itinerary | None], Trial]
) -> Shortcuts:
    if any(gap.kind == "script-failed" for gap in baseline.result.gaps):
        return Shortcuts(baseline)  # so would a rehearsal
    stages = baseline.result.stages
    is_long = any(stage.steps - stage.steps_skipped > 2 * FIRST_STEPS for stage in stages)
    itinerary = _itinerary_to_peak(baseline) if is_long else None
    is_same_run = itinerary and not itinerary.landmarks and len(stages) == 1  # but cut short
    if not can_fork and (is_same_run or not itinerary):
        return Shortcuts(baseline, itinerary)
    rehearsal = rehearse(itinerary or (Itinerary() if is_long else None))
    if rehearsal.problem:
        return Shortcuts(baseline)
    may_fork = can_fork and has_same_first_peak(baseline, rehearsal)
    # What a library lacks or is refused while it is imported would show in no fork.
    has_gaps = any(gap.kind != "stopped-early" for gap in baseline.result.gaps)
    is_faithful = may_fork and rehearsal.is_faithful and not has_gaps
    is_faithful = is_faithful and _first_requests(baseline) == _first_requests(rehearsal)
    shows_peak = _is_close(baseline.allocated, rehearsal.allocated)
    if itinerary and shows_peak and itinerary.was_followed(rehearsal.run):
        return Shortcuts(rehearsal, itinerary, may_fork, is_faithful)
    return Shortcuts(baseline, None, may_fork, is_faithful)


def has_same_first_peak(whole: Trial, short: Trial) -> bool:
    # Only notable rises are listed, so the highest may lie a little above the last of them.
    return _is_close(_first_peak(whole), _first_peak(short), 3 * NOTABLE)


def _is_close(size: int, other: int, share: float = NOTABLE) -> bool:
    return abs(size - other) <= share * size


def _first_peak(trial: Trial) -> int:
    peaks = (peak for stage in trial.result.stages for peak in stage.step_peaks)
    return max((size for step, size in peaks if step < FIRST_STEPS), default=0)


def _first_requests(trial: Trial) -> list[object]:
    return [
        (
            stage.allocator,
            [stage.allocations.requested[row] for row in rows_in(stage, _COMPARED_STEPS)],
        )
        for stage in trial.run.stages
    ]


def _itinerary_to_peak(baseline: Trial) -> Itinerary | None:
    if any(finding.kind == "tried-branch" for finding in baseline.result.findings):
        return None  # a short trial tries no sides
    peaks = (peak for stage in baseline.result.stages for peak in stage.step_peaks)
    step = min((at for at, size in peaks if _is_close(baseline.allocated, size)), default=0)
    return itinerary_through([step], baseline.run)
