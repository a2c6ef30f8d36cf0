"""Process groups: they meet in a file, not at a port, and may lack ranks that are not run."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Any, Callable

import torch

from ..runtime.imports import ImportWatcher
from ..runtime.patching import wrap
from ..runtime.session import Session
from .link import Link

ONE_TO_ONE = "they send to each other one to one, as a pipeline's stages do"
_MESSAGES = ("send", "recv", "recv_anysource")
_COLLECTIVES = (
    "allgather", "allreduce", "alltoall", "barrier", "broadcast", "gather", "monitored_barrier",
    "reduce", "scatter", "all_gather", "all_to_all",
)  # fmt: skip
_GLOO = "they talk through Gloo, which needs every rank"


class Groups:
    def __init__(self, session: Session, link: Link, imports: ImportWatcher) -> None:
        self._session, self._link = session, link
        self.size_being_made = 0  # NCCL itself learns that only from all the ranks
        self.on_first_group: Callable[[], None] = lambda: None
        self._has_met = False
        if not torch.distributed.is_available():
            return
        self._c10d: Any = torch.distributed.distributed_c10d
        wrap(sys.modules["torch.distributed.rendezvous"], "_create_c10d_store", self._meet)
        wrap(self._c10d, "_new_process_group_helper", self._make)
        link.other_collectives = self._count_gloos
        if not link.runs_all:
            self._allow_for_absent_ranks(imports)

    def _meet(
        self,
        _: Any,
        host: str,
        port: int,
        rank: int,
        world: int,
        timeout: Any,
        *rest: Any,
        **more: Any,
    ) -> Any:
        """The host may be a real cluster, and the port a real job's."""
        process_group = self._link.join(str(port), rank, world)
        self._has_met = True
        name = f"{process_group}.store"
        store = torch.distributed.FileStore(os.path.join(self._session.directory, name), -1)
        store.set_timeout(timeout)
        return store

    def _make(
        self, make: Callable[..., Any], size: int, rank: int, members: Any, *rest: Any, **more: Any
    ) -> Any:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        if not members:  # the default group
            if not self._has_met:
                self._link.join("", rank, size)
            self._has_met = False
            self.on_first_group()
        self.size_being_made = size
        return make(size, rank, members, *rest, **more)

    def _count_gloos(self) -> int:
        """They are real, so they too must be skipped by all the ranks or by none."""
        count = 0
        for group in list(self._c10d._world.pg_map):
            with suppress(RuntimeError):  # it has no backend for the CPU
                count += group._get_backend(torch.device("cpu"))._get_sequence_number_for_group()
        return count

    # Where only the distinct ranks are run

    def _allow_for_absent_ranks(self, imports: ImportWatcher) -> None:
        os.environ["TORCH_GLOO_LAZY_INIT"] = "1"  # many jobs make such a group and never use it
        os.environ["TORCH_NCCL_RANKS_PER_ROOT"] = str(self._link.world)  # or it waits for rank 128
        group = torch.distributed.ProcessGroup
        for name in list(vars(group)):
            if name in _MESSAGES:
                wrap(group, name, self._send_or_receive)
            elif name.lstrip("_").startswith(_COLLECTIVES):
                wrap(group, name, self._unless_gloo)
        if hasattr(group, "split_group"):
            wrap(group, "split_group", self._split)
        elif hasattr(self._c10d, "split_group"):
            wrap(self._c10d, "_process_group_color", self._colour)
        wrap(torch.distributed, "_verify_params_across_processes", self._unless_gloo)
        imports.watch("torch.distributed.checkpoint.default_planner", _accept_partial_checkpoints)

    def _send_or_receive(self, *arguments: Any, **keywords: Any) -> None:
        self._link.stop_as_unlike(ONE_TO_ONE)

    def _unless_gloo(self, call: Callable[..., Any], group: Any, *rest: Any, **more: Any) -> Any:
        given = [*rest, *more.values()]
        while given and isinstance(given[0], list):
            given = [*given[0], *given[1:]]
        is_on_host = bool(given) and isinstance(given[0], torch.Tensor) and not given[0].is_cuda
        backend = self._c10d._world.pg_map.get(group, ["nccl"])[0]
        if group.size() > 1 and (is_on_host or backend == "gloo"):
            self._link.stop_as_unlike(_GLOO)
        return call(group, *rest, **more)

    def _split(self, split: Callable[..., Any], group: Any, ranks: Any, **more: Any) -> Any:
        self.size_being_made = len(ranks)
        return split(group, ranks, **more)

    def _colour(self, colour: Callable[..., Any], ranks: Any) -> Any:
        self.size_being_made = len(ranks)
        return colour(ranks)


def _accept_partial_checkpoints(planner: Any) -> None:
    """The shards of the ranks that are not run are missing from it."""
    if hasattr(planner, "_validate_global_plan"):
        says_what = "list" in str(planner._validate_global_plan.__annotations__.get("return"))
        planner._validate_global_plan = lambda *plan: [] if says_what else True
