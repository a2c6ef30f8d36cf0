"""The ranks of one process group: the mail between them, their votes, and who waits for whom.

No wait is endless. Once every rank waits or has ended, a vote is given up; failing that, they are
told that they are stuck.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from willfit.launch.process.process_tree import is_running

Position = list[int]  # the collectives that a rank has begun, and its votes since the last one

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 2.0  # for another thread of a waiting rank to send what is missing
_VOTE_SECONDS = 20.0  # a rank may be waiting where we cannot see, as in Gloo


@dataclass(eq=False)
class _Ballot:
    position: Position
    votes: dict[int, list[int]] = field(default_factory=dict)
    outcome: list[int] | None = None  # empty: given up


@dataclass(eq=False)
class _Member:
    pid: int
    position: Position = field(default_factory=list)
    waits: list[Callable[[], bool]] = field(default_factory=list)  # each says whether it is over


class ProcessGroup:
    def __init__(self, name: str, size: int) -> None:
        self.name, self.size = name, size
        self._members: dict[int, _Member] = {}
        self._mail: dict[str, tuple[Any, int]] = {}  # with how many have yet to read it
        self._ballots: dict[str, _Ballot] = {}
        self._news = threading.Condition()
        self._is_closed = False

    def admit(self, rank: int, pid: int) -> bool:
        with self._news:
            is_new = rank not in self._members
            self._members.setdefault(rank, _Member(pid))
            return is_new

    def close(self) -> None:
        self._is_closed = True

    def exchange(self, rank: int, posts: list[list[Any]], wanted: list[str]) -> list[Any] | None:
        """Each post is a key, a value and its number of readers. None: they can never come."""
        with self._news:
            self._mail.update({key: (value, readers) for key, value, readers in posts})
            self._news.notify_all()
            if not self._wait(rank, lambda: all(key in self._mail for key in wanted)):
                return None
            return [self._read(key) for key in wanted]

    def _read(self, key: str) -> Any:
        value, readers = self._mail.pop(key)
        if readers > 1:
            self._mail[key] = value, readers - 1
        return value

    def vote(self, rank: int, position: Position, topic: str, numbers: list[int]) -> list[int]:
        """The least of each number, or nothing. All who vote get the same answer."""
        with self._news:
            self._members[rank].position = position
            self._news.notify_all()
            if not numbers[0]:
                return []  # the others see that it has come this far without voting
            key, deadline = f"{position} {topic}", time.monotonic() + _VOTE_SECONDS
            ballot = self._ballots.setdefault(key, _Ballot(position))
            ballot.votes[rank] = numbers
            self._wait(rank, lambda: self._is_decided(ballot, deadline))
            if self._ballots.get(key) is ballot:
                del self._ballots[key]
            return ballot.outcome or []

    def _is_decided(self, ballot: _Ballot, deadline: float) -> bool:
        if ballot.outcome is None and len(ballot.votes) == self.size:
            ballot.outcome = [min(column) for column in zip(*ballot.votes.values(), strict=True)]
        absent = (each for rank, each in self._members.items() if rank not in ballot.votes)
        has_passed = any(each.position >= ballot.position for each in absent)
        if ballot.outcome is None and (has_passed or time.monotonic() > deadline):
            ballot.outcome = []
        return ballot.outcome is not None

    def _wait(self, rank: int, is_over: Callable[[], bool]) -> bool:
        waits, stuck_since = self._members[rank].waits, None
        waits.append(is_over)
        try:
            while not is_over():
                if not self._is_stuck():
                    stuck_since = None
                elif self._give_up_a_vote():
                    continue
                elif stuck_since is None:
                    stuck_since = time.monotonic()
                elif time.monotonic() - stuck_since > _GRACE_SECONDS:
                    return False
                if self._is_closed:
                    return False
                self._news.wait(_POLL_SECONDS)
            return True
        finally:
            waits.remove(is_over)

    def _is_stuck(self) -> bool:
        return len(self._members) == self.size and all(
            (each.waits and not any(is_over() for is_over in each.waits))
            or not is_running(each.pid)
            for each in self._members.values()
        )

    def _give_up_a_vote(self) -> bool:
        """The earliest, whose voters may then catch up with the others."""
        open_ones = [ballot for ballot in self._ballots.values() if ballot.outcome is None]
        if open_ones:
            min(open_ones, key=lambda ballot: ballot.position).outcome = []
            self._news.notify_all()
        return bool(open_ones)
