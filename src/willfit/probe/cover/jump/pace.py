"""Decides whether a loop that could jump should. To run or scout it is better evidence."""

from __future__ import annotations

import random

from ...runtime.session import Session
from ..loops.loop import Loop

# Of the time limit: for iterations that something in doubt makes worth running, if they can all be
# run in that time; and if they cannot.
_SHARE_IN_DOUBT, _SHARE_IF_HOPELESS = 0.4, 0.04
_SECONDS_BETWEEN_LOOKS = 0.5
_TRIES_TO_SCOUT = 8
_MOST_LANDINGS = 16
_EPOCHS_ENTERED = 4


class Pace:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._spent = {False: 0.0, True: 0.0}  # without doubt, and in it
        self._tries: dict[Loop, int] = {}
        self._landings: dict[Loop, int] = {}
        self._chance = random.Random(0)
        self._seconds_jumped = 0.0

    @property
    def has_time_to_look(self) -> bool:
        return self._spent[True] < self._session.settings.timeout * _SHARE_IF_HOPELESS

    def lingers(
        self, loop: Loop, ahead: int, is_in_doubt: bool, is_too_large: bool, if_scouted: float
    ) -> int:
        """How many iterations to run before asking again. 0: jump.

        `if_scouted` is the least that an iteration could then take.
        """
        session, cost = self._session, loop.timing.cost
        share = _SHARE_IF_HOPELESS if is_too_large else _SHARE_IN_DOUBT
        budget = session.settings.timeout * share if is_in_doubt else session.settings.patience
        left, needed = budget - self._spent[is_in_doubt], ahead * cost
        if is_in_doubt and loop.parent and loop.parent.progress.left:
            needed += min(loop.parent.progress.left, _EPOCHS_ENTERED) * (ahead + 1) * cost
        is_worth_a_look = is_in_doubt and self.has_time_to_look and not is_too_large
        is_cheap = (
            needed <= left and not loop.has_landed_in_run and (is_in_doubt or not loop.has_jumped)
        )
        if is_cheap or is_worth_a_look or needed < session.settings.patience / 100:
            count = max(
                1, min(ahead, int(_SECONDS_BETWEEN_LOOKS / cost), loop.progress.not_skipped)
            )
            self._spent[is_in_doubt] += count * cost
            return count
        tries = self._tries[loop] = self._tries.get(loop, 0) + 1
        could_be_cheap = ahead * if_scouted <= left and not loop.children
        return int(could_be_cheap and tries < _TRIES_TO_SCOUT)

    def stride(self, loop: Loop, ahead: int, is_in_doubt: bool) -> int:
        """A long jump lands here and there on its way, to see that the sizes are still the same."""
        affordable = (1 + 4 * is_in_doubt) * max(self._session.settings.patience, 0.5) / 2
        most = min(affordable / loop.timing.cost, _MOST_LANDINGS * (1 + 3 * is_in_doubt))
        landings = self._landings[loop] = self._landings.get(loop, 0) + 1
        if landings > most:
            return ahead
        return max(1, int(ahead / (most - landings + 2) * self._chance.uniform(0.5, 1.5)))

    def jumped(self, loop: Loop, count: int) -> None:
        self._seconds_jumped += self._seconds_of(loop, count)

    def could_run_all(self, loops: list[Loop]) -> bool:
        rest = sum(self._seconds_of(loop, loop.progress.left or 0) for loop in loops)
        return self._seconds_jumped + rest < self._session.settings.timeout * _SHARE_IN_DOUBT

    def _seconds_of(self, loop: Loop, count: int) -> float:
        inside = (self._seconds_of(c, loop.inner_iterations(c, count)) for c in loop.children)
        return max(count * loop.timing.cost, sum(inside))
