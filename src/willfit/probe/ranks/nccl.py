"""Answers the stand-in for NCCL. Small calls wait for the other ranks and carry their values.

Large ones do neither, and what they would write is unknown from then on. Whether a call is small
follows from its size and type alone, so the ranks agree on that.
"""

from __future__ import annotations

import _thread
import atexit
import ctypes
import traceback
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch

from ...protocol.records.places import Noted
from ..runtime import tracing
from ..runtime.hide_from_compiler import hide_from_compiler, plainly, set_compiler
from ..runtime.session import Session
from ..values.torch.contents import Contents, is_capturing
from .collectives import FROM_ROOT, JOINS, MEAN, SPLITS, TO_ROOT, combine
from .communicators import Communicators, Exchange, LiveCommunicator, RefusedError
from .groups import ONE_TO_ONE, Groups
from .link import Link
from .payloads import Payloads, is_small

_SUCCESS, _INTERNAL_ERROR, _INVALID_USAGE = 0, 3, 5
_pointer, _int = ctypes.c_void_p, ctypes.c_int
_Callback = ctypes.CFUNCTYPE(
    _int, ctypes.c_char_p, *[_pointer] * 3, ctypes.c_size_t, *[_int] * 3, ctypes.c_bool
)


class NcclCall(NamedTuple):
    name: str
    handle: int
    source: int
    target: int
    elements: int
    type: int
    reduction: int
    peer: int  # or the root

    @property
    def outline(self) -> list[Any]:
        """What the ranks' calls must have in common."""
        return [self.elements, self.type, "" if self.name in ("send", "receive") else self.name]


class Nccl:
    def __init__(self, session: Session, link: Link, groups: Groups, contents: Contents) -> None:
        self._session, self._link = session, link
        self._communicators = Communicators(session, link, groups)
        self._payloads = Payloads(session, contents)
        groups.on_first_group = self._payloads.follow_padding
        self._grouped: dict[int, list[NcclCall]] = {}  # by thread

    def start(self) -> None:
        hide_from_compiler(self._hear)
        self._callback = _Callback(self._hear)
        self._session.library.willfit_hear_nccl(self._callback)
        atexit.register(self._stop)

    def _stop(self) -> None:
        self._session.library.willfit_hear_nccl(None)

    def _hear(self, name: bytes, *fields: Any) -> int:
        calls = self._grouped.pop(_thread.get_ident(), [])
        if name != b"end":
            calls.append(NcclCall(name.decode(), *fields[:-1]))
        if not fields[-1]:
            self._grouped[_thread.get_ident()] = calls
            return _SUCCESS
        paused, compiling = tracing.on_call and tracing.pause(), set_compiler(None)
        try:
            with torch._C.DisableTorchFunction(), plainly():
                self._carry_out(calls)
            return _SUCCESS
        except RefusedError:
            return _INVALID_USAGE
        except Exception:
            self._session.write(Noted("probe-error", detail=traceback.format_exc()))
            self._session.write(Noted("unsupported", detail="a working NCCL"))
            return _INTERNAL_ERROR
        finally:
            set_compiler(compiling)
            if paused:
                tracing.resume(paused)

    def _carry_out(self, calls: list[NcclCall]) -> None:
        """All of a group is posted before any of it is waited for."""
        stand_ins: dict[int, tuple[NcclCall, Any]] = {}
        if not self._link.runs_all:
            self._require_symmetry([call for call in calls if call.name in ("send", "receive")])
        absent = self._turns_of_absent_ranks(calls)
        exchanges = [self._begin(call, stand_ins) for call in calls if call not in absent]
        halves = [next(exchange) for exchange in exchanges]
        posts = [post for each, _ in halves for post in each]
        mail = self._link.exchange(posts, [key for _, wanted in halves for key in wanted])
        for exchange in exchanges:
            with suppress(StopIteration):
                exchange.send(mail)
        for call, last in absent.items():
            if call.name == "broadcast":
                self._repeat(last, call)

    def _turns_of_absent_ranks(self, calls: list[NcclCall]) -> dict[NcclCall, NcclCall]:
        """Each with that of the last rank that is run.

        From 2.16, PyTorch gathers or scatters a list with a call for each rank as the root.
        """
        turns: dict[int, list[NcclCall]] = {}
        for call in calls:
            if call.name in ("broadcast", "reduce"):
                turns.setdefault(call.handle, []).append(call)
        absent: dict[NcclCall, NcclCall] = {}
        for handle, each in turns.items():
            group = self._communicators.by_handle[handle]
            is_round = [call.peer for call in each] == list(range(group.size))
            if is_round and all(call.outline == each[0].outline for call in each):
                absent.update(dict.fromkeys(each[group.running :], each[group.running - 1]))
        return absent

    def _repeat(self, done: NcclCall, call: NcclCall) -> None:
        if is_small(call.elements, call.type) and not is_capturing():
            payload = self._payloads.read(done.target, call.elements, call.type)
            self._payloads.write(call.target, call.elements, call.type, [payload], lambda it: it[0])
        else:
            self._payloads.forget(call.target)

    def _require_symmetry(self, messages: list[NcclCall]) -> None:
        """A gather or a scatter is with every rank; a message to just one sets that one apart."""
        for handle in {call.handle for call in messages}:
            group = self._communicators.by_handle[handle]
            peers = {group.rank, *(call.peer for call in messages if call.handle == handle)}
            if max(peers) >= group.running and len(peers) < group.size:
                self._link.stop_as_unlike(ONE_TO_ONE)

    def _begin(self, call: NcclCall, stand_ins: dict[int, tuple[NcclCall, Any]]) -> Exchange:
        if call.name.startswith("join"):
            return self._communicators.join(call.handle, call.name == "join-locally")
        group = self._communicators.by_handle[call.handle]
        if call.name == "split":
            return self._communicators.split(group, call.target, call.reduction, call.peer)
        if call.name in ("send", "receive"):
            return self._message(call, group, stand_ins)
        return self._collective(call, group)

    def _collective(self, call: NcclCall, group: LiveCommunicator) -> Exchange:
        name, is_root = call.name, group.rank == call.peer
        group.calls += 1
        self._link.collectives += not group.is_local
        if name in FROM_ROOT + TO_ROOT and call.peer >= group.running:
            self._link.stop_as_unlike(f"a {name} has its root at rank {call.peer} of its group")
        if name in ("all-to-all", "gather", "scatter"):
            senders = [call.peer] if name == "scatter" or not is_root else range(group.size)
            self._connect(group, range(group.size) if name == "all-to-all" else senders)
        given = call.elements * (group.size if name in SPLITS else 1)
        taken = call.elements * (group.size if name in JOINS else 1)
        gives, takes = is_root or name not in FROM_ROOT, is_root or name not in TO_ROOT
        takes &= not (
            call.source == call.target and (group.size == 1 or (gives and name in FROM_ROOT))
        )
        if not is_small(max(given, taken), call.type) or call.reduction > MEAN or is_capturing():
            yield [], []
            if takes:
                self._payloads.forget(call.target)
            return
        # A trial hears from no other rank, and takes the root's values to be its own.
        takes &= not (self._link.is_cut_off and name == "broadcast" and call.source == call.target)
        keys = [f"{group.name} {group.calls} {rank}" for rank in range(group.running)]
        posts = []
        if gives:
            readers = int(not is_root) if name in TO_ROOT else group.running - 1
            payload = self._payloads.read(call.source, given, call.type)
            posts = [group.post(keys[group.rank], [call.outline, payload], readers)]
        wanted = ([keys[call.peer]] if name in FROM_ROOT else keys) if takes else []
        mail = yield posts, wanted
        if takes:
            payloads = [self._opened(call, mail[key]) for key in wanted]
            result = partial(combine, name, call.reduction, group.rank, group.size)
            self._payloads.write(call.target, taken, call.type, payloads, result)

    def _message(
        self, call: NcclCall, group: LiveCommunicator, stand_ins: dict[int, tuple[NcclCall, Any]]
    ) -> Exchange:
        """PyTorch makes its gathers and scatters of these. A rank that is not run is taken to send
        what the last one before it did."""
        sends = call.name == "send"
        route = (group.rank, call.peer) if sends else (call.peer, group.rank)
        group.messages[route, sends] += 1
        self._link.messages += 1
        if not sends or not group.senders:
            self._connect(group, [call.peer])
        key = f"{group.name} {route} {group.messages[route, sends]}"
        is_run = call.peer < group.running
        carries = is_small(call.elements, call.type) and not is_capturing()
        posts = []
        if sends and carries and is_run:
            payload = self._payloads.read(call.source, call.elements, call.type)
            posts = [group.post(key, [call.outline, payload], int(call.peer != group.rank))]
        mail = yield posts, [key] * (carries and is_run and not sends)
        if sends:
            return
        if carries and is_run:
            stand_ins[call.handle] = call, self._opened(call, mail[key])
        last, payload = stand_ins.get(call.handle, (call, None))
        if carries and last.outline == call.outline:
            self._payloads.write(call.target, call.elements, call.type, [payload], lambda it: it[0])
        elif call.elements:
            self._payloads.forget(call.target)

    def _opened(self, call: NcclCall, letter: list[Any] | None) -> Any:
        if letter is None:
            return None
        if letter[0] != call.outline:
            self._link.stop_as_stuck(f"began a {call.name} unlike the call of another rank")
        return letter[1]

    def _connect(self, group: LiveCommunicator, peers: Any) -> None:
        known = len(group.senders)
        group.senders.update(peer for peer in peers if peer != group.rank)
        if len(group.senders) > known:
            self._communicators.declare(group)
