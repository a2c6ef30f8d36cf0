"""NCCL's communicators: who is in each, and which of those ranks are run."""

from __future__ import annotations

import ctypes
import itertools
from collections import Counter
from typing import Any, Generator, List, Tuple

from ...protocol.records.card import CommunicatorsAlive
from ...protocol.records.places import Noted
from ..runtime.session import Session
from .groups import Groups
from .link import Link

# A call yields its posts and the keys that it wants, and is sent the mail.
Exchange = Generator[Tuple[List[Tuple[str, Any, int]], List[str]], Any, None]


class RefusedError(Exception):
    """The real NCCL would refuse this too."""


class _Native(ctypes.Structure):
    """As in virtual/c/cuda/libraries/nccl.c. The size is 0 once it is destroyed."""

    _fields_ = (
        *[(name, ctypes.c_int) for name in ("size", "rank", "device", "gpu")],
        ("id", ctypes.c_char * 128),
    )


class LiveCommunicator:
    def __init__(self, handle: int, is_local: bool) -> None:
        self.native = native = _Native.from_address(handle)
        self.size: int = native.size
        self.rank: int = native.rank
        self.name: str = native.id.decode()
        self.running = self.size  # its first ranks
        self.is_local = is_local or self.size == 1  # all its ranks are in this process
        self.calls = 0
        # By sender and receiver, and by whether we sent it, as a rank may write to itself.
        self.messages: Counter[tuple[tuple[int, int], bool]] = Counter()
        self.senders: set[int] = set()  # each of which needs buffers of its own

    def post(self, key: str, value: Any, readers: int) -> tuple[str, Any, int]:
        return key, value, 0 if self.is_local else readers


class Communicators:
    def __init__(self, session: Session, link: Link, groups: Groups) -> None:
        self._session, self._link, self._groups = session, link, groups
        self.by_handle: dict[int, LiveCommunicator] = {}
        self._joins = itertools.count()

    def join(self, handle: int, is_local: bool) -> Exchange:
        link = self._link
        made = self.by_handle[handle] = LiveCommunicator(handle, is_local)
        if made.is_local:
            yield [], []
        elif link.process_group is None:
            self._session.write(Noted("unsupported", detail="NCCL without a process group"))
            raise RefusedError
        else:
            # Ranks that are alike make their communicators in the same order, which shows whether
            # this one has the other rank that is run.
            prefix = f"{made.name} join" if link.runs_all else f"join {next(self._joins)}"
            own, count = (made.rank, made.size) if link.runs_all else (link.rank, link.running)
            keys = [f"{prefix} {rank}" for rank in range(count)]
            mail = yield [(keys[own], [made.name, made.native.gpu], count - 1)], keys
            gpus = [mail[key][1] for key in keys if mail[key][0] == made.name]
            self._settle(made, len(gpus))
            if len(set(gpus)) < len(gpus):
                self._session.write(Noted("shared-gpu", self._session.site()))
                raise RefusedError
        self.declare(made)

    def split(
        self, parent: LiveCommunicator, handle: int | None, colour: int, key: int
    ) -> Exchange:
        parent.calls += 1
        prefix, size = f"{parent.name} {parent.calls}", self._groups.size_being_made
        keys = [f"{prefix} {rank}" for rank in range(parent.running)]
        mail = yield [parent.post(keys[parent.rank], [colour, key], parent.running - 1)], keys
        if handle is None:
            return
        given = [mail[each] for each in keys]
        members = sorted((each[1], rank) for rank, each in enumerate(given) if each[0] == colour)
        native = _Native.from_address(handle)
        if parent.running == parent.size:
            native.size, native.rank = len(members), members.index((key, parent.rank))
        else:
            native.size, native.rank = size, key  # PyTorch's key is the new rank
        made = self.by_handle[handle] = LiveCommunicator(handle, parent.is_local)
        made.name = f"{prefix}/{colour}"
        self._settle(made, len(members))
        self.declare(made)

    def _settle(self, made: LiveCommunicator, running: int) -> None:
        made.running = running
        if not made.rank < running <= made.size:
            self._link.stop_as_unlike("a group does not have its ranks in order")

    def declare(self, changed: LiveCommunicator) -> None:
        gpu = changed.native.gpu
        alive = [each for each in self.by_handle.values() if each.native.size > 1]
        here = [(each.size, len(each.senders)) for each in alive if each.native.gpu == gpu]
        self._session.write(CommunicatorsAlive(gpu, here))
