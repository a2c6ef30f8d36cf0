"""How far a loop has come, how long that took, and where it has jumped."""

from __future__ import annotations

from collections import deque
from time import monotonic

_SHORT = 4  # iterations, which are all run


class LoopProgress:
    """A loop inside another has many runs. Its iterations are counted on through all of them."""

    def __init__(self) -> None:
        self.iteration = self.skipped = self.run_began = self._longest_run = 0
        self.left: int | None = None  # the iterations that a jump could pass, if they are known

    def restart(self) -> None:
        self.run_began = self.iteration + 1

    def advance(self) -> None:
        self.iteration += 1
        self._longest_run = max(self._longest_run, self.iteration + 1 - self.run_began)

    def take_back(self) -> None:
        self.iteration -= 1

    def expect(self, left: int | None) -> None:
        self.left = left

    def skip(self, count: int) -> None:
        self.iteration += count
        self.skipped += count
        self.left = self.left and self.left - count

    @property
    def into_run(self) -> int:
        """0 in a run's first iteration."""
        return self.iteration - self.run_began

    @property
    def not_skipped(self) -> int:
        return self.iteration - self.skipped

    @property
    def may_be_long(self) -> bool:
        return self.left is None or self.left + self.into_run > _SHORT

    @property
    def has_been_short(self) -> bool:
        """Each time that it ran. What it keeps is then for the loop around it to notice."""
        return self.run_began > 1 and self._longest_run <= _SHORT


class Timing:
    def __init__(self) -> None:
        self.seconds = self._since = 0.0
        self._costs: deque[float] = deque(maxlen=4)  # in seconds, of the latest iterations

    def restart(self) -> None:
        self._since = monotonic()

    def close_iteration(self, is_typical: bool) -> None:
        """The time includes the drawing of its batch, but for the first of a run."""
        cost = monotonic() - self._since
        self._since, self.seconds = self._since + cost, self.seconds + cost
        self._costs.extend([cost] * is_typical)

    @property
    def cost(self) -> float:
        """In seconds, of an iteration. Now and then one is run that could be scouted."""
        return max(min(self._costs, default=0), 1e-6)


class JumpHistory:
    def __init__(self) -> None:
        self.has_jumped = False  # over iterations, or over time
        self.landed_at = self.era = 0  # of the latest jump over iterations
        self.next_try = 0  # the first iteration at which to consider another

    def put_off_until(self, iteration: int) -> None:
        self.next_try = iteration

    def note_landing(self, iteration: int, era: int) -> None:
        self.has_jumped, self.landed_at, self.era = True, iteration, era

    def note_leap_in_time(self) -> None:
        self.has_jumped = True
