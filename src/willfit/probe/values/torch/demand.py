"""Learns at which places made-up floats are worth following. At the others, calls pass unseen.

A place is an operator, the types of its tensors and the Python stack. Its results are wanted if,
through any chain of operators, they have been read as a whole or have led to a choice or a test.
Whether or not it is followed, a made-up value is trusted no further.
"""

from __future__ import annotations

from collections import defaultdict

from ....protocol.records.places import Noted
from ...record.steps import Steps
from ...runtime.session import Session
from .cells import Cell
from .gates import Gates

# A place that nothing has wanted is settled after either.
_STEPS, _CALLS = 2, 64


class _Place:
    __slots__ = ("calls", "first_step", "is_settled", "is_wanted", "sources")

    def __init__(self) -> None:
        self.calls = self.first_step = 0
        self.is_settled = self.is_wanted = False
        self.sources: set[int] = set()


class Demand:
    def __init__(self, session: Session, steps: Steps, gates: Gates) -> None:
        self._session, self._steps, self._gates = session, steps, gates
        self._places: dict[int, _Place] = defaultdict(_Place)
        self._has_missed = False

    def followed(self, key: int, inputs: list[Cell], gave_only_floats: bool) -> None:
        """A call with a made-up input. If the card gave it no key, it has a negative one."""
        sources = [cell.place for cell in inputs]
        place = self._places[key]
        if place.is_wanted or not gave_only_floats:
            return self.want([key, *sources])
        place.sources.update(sources)
        if not place.calls:
            place.first_step = self._steps.number
        place.calls += 1
        is_old = place.calls >= _CALLS or self._steps.number >= place.first_step + _STEPS
        if is_old and key > 0 and not self._session.settings.follows_every_value:
            place.is_settled = True
            self._gates.settle(key)

    def want(self, keys: list[int]) -> None:
        while keys:
            key = keys.pop()
            place = self._places[key]
            if place.is_wanted:
                continue
            place.is_wanted = True
            keys += place.sources
            if place.is_settled:
                self._gates.unsettle(key)
                self._note_miss()

    def _note_miss(self) -> None:
        """The script gets a stand-in this once. Should it fail, it is run again with none."""
        if not self._has_missed:
            self._has_missed = True
            self._session.write(Noted("unfollowed-value"))
