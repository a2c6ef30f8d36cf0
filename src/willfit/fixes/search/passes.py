"""How many batches go into one update, as a trial shows it."""

from willfit.fixes.trials.itinerary import FIRST_STEPS, rows_in
from willfit.fixes.trials.trial import Trial


def passes_against(trial: Trial, baseline: Trial) -> float | None:
    """2 if it has twice as many backward passes in a step. None where that cannot be seen."""
    if any(stage.allocator.bfc for stage in baseline.run.stages):
        return None  # a graph may add its batches up over several steps
    own, usual = _backward_requests(trial), _backward_requests(baseline)
    return own / usual if own and usual else None


def _backward_requests(trial: Trial) -> int:
    return max(
        (
            sum(stage.sites[stage.allocations.site[row]].phase == "backward" for row in rows)
            for stage in trial.run.stages
            for rows in (rows_in(stage, range(step, step + 1)) for step in range(FIRST_STEPS))
        ),
        default=0,
    )
