"""In a trial of `fix` that only measures, a loop goes straight to the steps that are wanted.

Such a run is always stopped early, so it never says that a job fits.
"""

from __future__ import annotations

from typing import Sequence

from ..loops.loop import Loop
from ..predict.trends import Trend

_ITERATIONS_TO_LEARN = 3  # from which its counters' course is known
_HORIZON = 1 << 24


def iterations_to_pass(itinerary: Sequence[int], loop: Loop, steps: Trend, step: int) -> int:
    """Up to the step before the next one wanted, since a step may end within an iteration."""
    wanted = next((each for each in itinerary if each > step), step)
    if not steps.moves or loop.progress.into_run + 1 < _ITERATIONS_TO_LEARN:
        return 0
    rate = (steps.at(loop.iteration + _HORIZON) - step) / _HORIZON
    count = int((wanted - step - 2) / max(rate, 1e-9))
    return max(0, count if loop.progress.left is None else min(count, loop.progress.left))
