"""This process's place among the ranks, and its line to launch/ranks/rendezvous.py."""

from __future__ import annotations

import json
import os
import socket
import threading
import time
from typing import Any, Callable, NoReturn

from ...protocol.kinds import RankStop
from ...protocol.records.card import RankJoined
from ...protocol.records.places import Noted
from ...protocol.records.process import Stopped
from ..runtime.session import Session

# Set by the launcher: its process id, the rank, and how many ranks there are in all, in this run
# and on a machine.
LAUNCH = "WILLFIT_LAUNCH"
_TRIES_TO_CONNECT = 50


class Link:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._lines = threading.local()
        self._launcher, *numbers = os.environ.get(LAUNCH, "").split(",")
        self.process_group: int | None = None
        self.is_cut_off = False  # in a trial
        place = [int(each) for each in numbers] or [0, 1, 1, 1]
        self.rank, self.world, self.running, self._on_machine = place
        self.collectives = self.messages = 0  # begun so far; the second are from one rank to one
        self.other_collectives: Callable[[], int] = lambda: 0
        self._position = [0, 0]
        if numbers:
            self._announce()
        self._launched = self.world, self.running
        os.register_at_fork(after_in_child=self._leave_process_group)

    @property
    def runs_all(self) -> bool:
        """Otherwise the last rank that runs stands in for the rest."""
        return self.running == self.world

    def _leave_process_group(self) -> None:
        self.process_group, self._lines = None, threading.local()

    def _announce(self) -> None:
        on_machine = self.world if self.runs_all else self._on_machine
        self._session.write(RankJoined(self.rank, self.world, self.running, on_machine))

    def join(self, name: str, rank: int, world: int) -> int:
        launched, running = self._launched
        if running < launched and (world != launched or rank >= running):
            self.stop_as_unlike("their process group is not the one that the launcher made")
        self.rank, self.world, self.running = rank, world, running if running < launched else world
        self._announce()
        self.process_group = int(self._ask("join", f"{self._launcher} {name}", rank, self.running))
        self.collectives, self._position = 0, [0, 0]
        return self.process_group

    def _ask(self, *request: Any) -> Any:
        if not hasattr(self._lines, "answers"):
            self._lines.socket = self._connect()
            self._lines.answers = self._lines.socket.makefile("rb")
        self._lines.socket.sendall(json.dumps(request).encode() + b"\n")
        return json.loads(self._lines.answers.readline())

    def _connect(self) -> socket.socket:
        line = socket.socket(socket.AF_UNIX)
        line.settimeout(None)  # whatever default the script has set
        for _ in range(_TRIES_TO_CONNECT):
            if not line.connect_ex("\0" + os.path.basename(self._session.directory)):
                break
            time.sleep(0.1)
        return line

    def exchange(self, posts: list[tuple[str, Any, int]], wanted: list[str]) -> dict[str, Any]:
        """Each post is a key, a value, and how many other processes will read it."""
        mail = {key: value for key, value, _ in posts}
        posts, wanted = [post for post in posts if post[2]], [k for k in wanted if k not in mail]
        if self.is_cut_off:  # the others are taken to say what this one does
            mail.update(dict.fromkeys(wanted, next(iter(mail.values()), None)))
        elif posts or wanted:
            values = self._ask("exchange", self.process_group, self.rank, posts, wanted)
            if values is None:
                self.stop_as_stuck("waited in a collective that another rank never began")
            mail.update(zip(wanted, values))
        return mail

    def activity(self) -> int:
        """It changes whenever this rank has to do with others."""
        if self.process_group is None or self.running == 1:
            return 0
        return self.collectives + self.messages + self.other_collectives()

    def vote(self, topic: str, numbers: list[int]) -> list[int]:
        """The least of each number among the ranks; zeros if one of them is not at this point."""
        begun = self.collectives + self.other_collectives()
        self._position = [begun, self._position[1] + 1 if begun == self._position[0] else 0]
        outcome = self._ask("vote", self.process_group, self.rank, self._position, topic, numbers)
        return list(outcome or [0] * len(numbers))

    def stop_as_stuck(self, what: str) -> NoReturn:
        self._stop("stuck", what)

    def stop_as_unlike(self, why: str) -> NoReturn:
        self._stop("unlike", why)

    def _stop(self, reason: RankStop, detail: str) -> NoReturn:
        self._session.write(Noted(reason, self._session.site(), detail))
        self._session.write(Stopped(reason))
        self._session.leave(0)
