"""Stands in for torchrun's agent, which `accelerate launch` uses too.

The real one would wait for the other machines, and join a cluster if there is one. This one starts
the ranks of all the machines here, or only the distinct ones, each with the real job's variables.
"""

from __future__ import annotations

import os
import signal
from typing import Any

from ...protocol.records.places import Noted
from ..runtime.session import Session
from .link import LAUNCH

_MOST_RUN_IN_FULL = 4
_MOST_SHARING_GPUS = 8
_DISTINCT = 2  # rank 0 logs and saves; rank 1 stands in for the others
_USUAL_MACHINE = 8
_LEAST_BYTES_OF_RANK = 400 << 20  # to import PyTorch


def _require_host_memory(ranks: int) -> None:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if ranks > _MOST_RUN_IN_FULL and ranks * _LEAST_BYTES_OF_RANK > memory:
        raise MemoryError(f"this machine has too little RAM for willfit to run all {ranks} ranks")


class Launcher:
    def __init__(self, session: Session) -> None:
        self._session = session

    def launch(self, config: Any, entrypoint: Any, arguments: list[Any], **more: Any) -> Any:
        from torch.distributed.elastic.multiprocessing import start_processes
        from torch.distributed.elastic.utils import macros

        each = config.nproc_per_node
        # A function's process imports PyTorch before it is given its variables.
        ranks = range(self._how_many(config.min_nodes, each, all_run=callable(entrypoint)))
        _require_host_memory(len(ranks))
        context = start_processes(
            name=config.role,
            entrypoint=entrypoint,
            args={rank: tuple(macros.substitute(arguments, str(rank % each))) for rank in ranks},
            envs={rank: self._variables(config, rank, len(ranks)) for rank in ranks},
            logs_specs=config.logs_specs,
            start_method=config.start_method,
        )
        try:
            result = context.wait(period=0.1)
        finally:
            context.close()
        if result.is_failed():
            # Those that got SIGTERM were ended because of the first.
            first = min(result.failures.values(), key=lambda f: f.exitcode == -signal.SIGTERM)
            how = "exited with code" if first.exitcode > 0 else "was killed by signal"
            raise RuntimeError(f"rank {first.local_rank} {how} {abs(first.exitcode)}")
        return result.return_values

    def _how_many(self, machines: int, each: int, all_run: bool) -> int:
        session, world = self._session, machines * each
        if world > session.settings.gpus and (machines > 1 or world > _MOST_SHARING_GPUS):
            session.write(Noted("too-few-gpus", detail=str(world)))
            raise SystemExit(
                f"willfit: the job has {world} ranks, and --gpus is {session.settings.gpus}."
            )
        is_few = session.settings.ranks == "auto" and world <= _MOST_RUN_IN_FULL
        if all_run or is_few or session.settings.ranks == "all" or world > session.settings.gpus:
            return world
        return min(world, _DISTINCT)

    def _variables(self, config: Any, rank: int, running: int) -> dict[str, str]:
        machines, each = config.min_nodes, config.nproc_per_node
        machine, local_rank = divmod(rank, each)
        gpus = min(self._session.settings.gpus // machines, max(each, _USUAL_MACHINE))
        variables = {
            "RANK": rank,
            "LOCAL_RANK": local_rank,
            "GROUP_RANK": machine,
            "ROLE_RANK": rank,
            "ROLE_NAME": config.role,
            "WORLD_SIZE": machines * each,
            "LOCAL_WORLD_SIZE": each,
            "GROUP_WORLD_SIZE": machines,
            "ROLE_WORLD_SIZE": machines * each,
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": 29500,  # only a name: see groups.py
            "TORCHELASTIC_RESTART_COUNT": 0,
            "TORCHELASTIC_MAX_RESTARTS": 0,
            "TORCHELASTIC_RUN_ID": config.run_id or "none",
            "TORCHELASTIC_USE_AGENT_STORE": False,
            "WILLFIT_MACHINE": f"{machine * gpus},{gpus}",  # see virtual/c/core/devices.c
            LAUNCH: f"{os.getpid()},{rank},{machines * each},{running},{each}",
        }
        if getattr(config, "virtual_local_rank", False):
            listed = os.environ.get("CUDA_VISIBLE_DEVICES")
            own = listed.split(",")[local_rank] if listed else local_rank
            variables.update(LOCAL_RANK=0, CUDA_VISIBLE_DEVICES=own)
        return {name: str(value) for name, value in variables.items()}
