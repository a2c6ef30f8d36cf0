"""Ranks that talk within a loop must skip the same iterations of it, or they would wait forever."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable, List

if TYPE_CHECKING:
    from ...ranks.link import Link
    from ..loops.loop import Loop

# Given a topic and some numbers, it returns the least of each among the ranks.
Agree = Callable[..., List[int]]


def _alone(topic: str, *numbers: int) -> list[int]:
    return list(numbers)


class Peers:
    def __init__(self, link: Link | None = None) -> None:
        self._link = link
        self._activity: dict[Loop, int] = {}  # as each iteration began
        self._shared: set[Loop] = set()

    @property
    def are_some_absent(self) -> bool:
        return self._link is not None and self._link.running < self._link.world

    def iteration_begins(self, loop: Loop) -> None:
        if self._link and loop not in self._shared:
            self._activity[loop] = self._link.activity()

    def agreement_on(self, loop: Loop) -> Agree:
        """A loop that only this rank runs, such as an evaluation, is its own affair."""
        link = self._link
        if link is None or link.process_group is None:
            return _alone
        if loop not in self._shared and self._activity.get(loop) == link.activity():
            return _alone
        self._shared.add(loop)
        where = f"{loop.statement.file}:{loop.statement.line}"
        return lambda topic, *numbers: link.vote(f"{topic} {where}", list(map(int, numbers)))
