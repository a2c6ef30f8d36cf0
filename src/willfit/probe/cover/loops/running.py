"""All the loops that run the model, and which of them the job is in."""

from __future__ import annotations

from typing import Any, Iterable

from ..dataflow.syntax import Statement
from ..jump.growth import MemoryGrowth
from .loop import Loop


class Loops:
    """One statement is a loop of its own within each loop that reaches it."""

    def __init__(self) -> None:
        self.running: list[Loop] = []  # outermost first
        self._owners: list[Any] = []  # the tracer of each one's frame
        self._known: dict[tuple[Statement, Loop | None], Loop] = {}
        self.novelties = 0  # iterations that asked for something new

    @property
    def innermost(self) -> Loop | None:
        return self.running[-1] if self.running else None

    def innermost_if_of(self, owner: object) -> Loop | None:
        return self.running[-1] if self.running and self._owners[-1] is owner else None

    def has_one_of(self, owner: object) -> bool:
        return any(owner is each for each in self._owners)

    def going_on(self) -> list[Loop]:
        """Less those whose frames are on their way to a `break` or a `return`."""
        pairs = zip(self.running, self._owners)
        return [loop for loop, at in pairs if not (at.last and at.last.leaves(loop.statement))]

    def all_known(self) -> list[Loop]:
        return list(self._known.values())

    def find(self, statement: Statement) -> Loop | None:
        """Within the innermost loop."""
        return self._known.get((statement, self.innermost))

    def add(self, statement: Statement, growth: MemoryGrowth) -> Loop:
        """Within the innermost loop."""
        parent = self.innermost
        loop = self._known[statement, parent] = Loop(statement, parent, growth)
        return loop

    def push(self, loop: Loop, owner: object) -> None:
        self._owners.append(owner)
        self.running.append(loop)

    def pop(self) -> Loop:
        loop = self.running.pop()
        self._owners.pop()
        return loop

    def abandon(self) -> None:
        self.running.clear()
        self._owners.clear()

    def requested(self, sizes: Iterable[int], highest: int) -> None:
        """`highest` is the most that was allocated, with any of them. Some loop must be running."""
        for loop in self.running:
            loop.fingerprints.reach(highest)
        self.running[-1].fingerprints.requests.update(sizes)

    def close_iteration(self, loop: Loop, used_masks: bool) -> bool:
        """Returns whether it went higher than the others, with nothing to explain that."""
        self.novelties += loop.fingerprints.is_new
        return loop.close_iteration(used_masks)
