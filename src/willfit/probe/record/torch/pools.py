"""Tells the virtual card which private pool is in use, and records when each one ends.

PyTorch keeps such a pool apart from its cache for as long as a CUDA graph, a MemPool or a block of
code uses it. torch.compile's CUDA graphs do all of this through the same calls.
"""

from __future__ import annotations

import itertools
import weakref
from typing import Any, Callable, Tuple

import torch

from ....protocol.records.marks import PoolEnded
from ...runtime.patching import wrap
from ...runtime.process import let_autograd_finish
from ...runtime.session import Session

PoolId = Tuple[int, int]

# Routing by stream is taken for routing by thread: the block of code keeps to one of each.
_WAYS_IN = {
    "_cuda_beginAllocateToPool": "willfit_send_process_to_pool",
    "_cuda_beginAllocateCurrentThreadToPool": "willfit_send_thread_to_pool",
    "_cuda_beginAllocateCurrentStreamToPool": "willfit_send_thread_to_pool",
}
_WAYS_OUT = ("_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool")


class _Pools:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._new_numbers = itertools.count(1)
        self._numbers: dict[PoolId, int] = {}
        self._users: dict[PoolId, int] = {}
        self._releases: dict[int, Callable[[], object]] = {}  # by the id of a graph
        self._routes: list[tuple[PoolId, str]] = []
        self._capture_number = 0

    def _number(self, pool: PoolId | None) -> int:
        return (pool and self._numbers.get(pool)) or next(self._new_numbers)

    def _use(self, pool: PoolId, number: int) -> None:
        self._numbers[pool] = number
        self._users[pool] = self._users.get(pool, 0) + 1

    def _use_while_alive(self, owner: object, pool: PoolId, number: int) -> None:
        self._use(pool, number)
        self._releases[id(owner)] = weakref.finalize(owner, self._forget, id(owner), pool)

    def _forget(self, owner: int, pool: PoolId) -> None:
        self._releases.pop(owner, None)
        self.released(0, pool)

    def released(self, device: int, pool: PoolId) -> None:
        if pool in self._users:
            self._users[pool] -= 1
            if not self._users[pool]:
                del self._users[pool]
                self._session.write(PoolEnded(self._numbers.pop(pool)))

    def made(self, mem_pool: Any, *arguments: object, **options: object) -> None:
        self._use_while_alive(mem_pool, mem_pool.id, self._number(mem_pool.id))

    def capture_begins(
        self, graph: object, pool: Any = None, *rest: object, **more: object
    ) -> None:
        self._capture_number = self._number(getattr(pool, "id", pool))
        self._session.library.willfit_capture_to_pool(self._capture_number)

    def capture_ended(self, graph: Any) -> None:
        """Only now does a graph that was given no pool say which one it has."""
        self._session.library.willfit_capture_to_pool(0)
        self._use_while_alive(graph, graph.pool(), self._capture_number)

    def reset(self, graph: object) -> None:
        if id(graph) in self._releases:
            self._releases[id(graph)]()

    def entering_by(self, route: str) -> Callable[[int, PoolId], None]:
        def entered(device: int, pool: PoolId) -> None:
            self._use(pool, self._number(pool))
            self._routes.append((pool, route))
            getattr(self._session.library, route)(self._numbers[pool])

        return entered

    def left(self, device: int, pool: PoolId) -> None:
        for entry in [entry for entry in self._routes if entry[0] == pool][-1:]:
            self._routes.remove(entry)
            outer = [self._numbers.get(other, 0) for other, by in self._routes if by == entry[1]]
            getattr(self._session.library, entry[1])(outer[-1] if outer else 0)


def follow_private_pools(session: Session) -> None:
    pools = _Pools(session)
    # Our synchronize() takes no time, so autograd's thread could free tensors after empty_cache().
    _patch(torch.cuda.graph, "__enter__", before=lambda graph: let_autograd_finish())
    _patch(torch.cuda.CUDAGraph, "capture_begin", before=pools.capture_begins)
    _patch(torch.cuda.CUDAGraph, "capture_end", after=pools.capture_ended)
    _patch(torch.cuda.CUDAGraph, "reset", after=pools.reset)
    if hasattr(torch.cuda, "MemPool"):
        _patch(torch.cuda.MemPool, "__init__", after=pools.made)
    for module in torch._C, torch.cuda.memory:
        for name, route in _WAYS_IN.items():
            _patch(module, name, after=pools.entering_by(route))
        for name in _WAYS_OUT:
            _patch(module, name, after=pools.left)
        _patch(module, "_cuda_releasePool", after=pools.released)


def _patch(
    owner: object,
    name: str,
    before: Callable[..., None] | None = None,
    after: Callable[..., None] | None = None,
) -> None:
    def around(original: Callable[..., object], *arguments: object, **options: object) -> object:
        if before:
            before(*arguments, **options)
        result = original(*arguments, **options)
        if after:
            after(*arguments, **options)
        return result

    if hasattr(owner, name):  # releases differ in which of these they have
        wrap(owner, name, around)
