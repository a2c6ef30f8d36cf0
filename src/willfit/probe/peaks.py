"""The most that a real job held, by its framework's own counters. It starts nothing itself."""

from __future__ import annotations

import atexit
import json
import os
import sys
from contextlib import suppress
from typing import Any, Callable

from ..protocol.real_run import Peaks
from .runtime.imports import ImportWatcher
from .runtime.patching import wrap

_RESETTERS = ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats")


class PeakLog:
    """No fault here may reach the job."""

    def __init__(self, directory: str, imports: ImportWatcher) -> None:
        self._directory = directory
        self._peaks = Peaks()
        self._device = 0  # on which PyTorch held the most
        imports.watch("torch", self._watch_torch)
        # Registered after their own exit handlers, these run before them.
        imports.watch("tensorflow", self._at_exit(self._read_tensorflow))
        imports.watch("jax", self._at_exit(self._read_jax))

    def _at_exit(self, read: Callable[[Any], None]) -> Callable[[Any], None]:
        def finish(framework: Any) -> None:
            with suppress(Exception):
                read(framework)
                self._write()

        def register(framework: Any) -> None:
            atexit.register(finish, framework)

        return register

    def _watch_torch(self, torch: Any) -> None:
        def reset(original: Callable[..., None], *arguments: Any) -> None:
            with suppress(Exception):
                self._read_torch(torch)
            original(*arguments)

        for name in _RESETTERS:
            if hasattr(torch._C, name):
                wrap(torch._C, name, reset)
        self._at_exit(self._read_torch_and_card)(torch)

    def save_torch(self) -> None:
        """For a process that may be killed, or end without its exit handlers."""
        with suppress(Exception):
            self._read_torch(sys.modules["torch"])
            self._write()

    def _read_torch(self, torch: Any) -> None:
        for device in range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0):
            reserved = torch.cuda.max_memory_reserved(device)
            if reserved > self._peaks.reserved:
                self._device = device
            self._raise_to(torch.cuda.max_memory_allocated(device), reserved)

    def _read_torch_and_card(self, torch: Any) -> None:
        self._read_torch(torch)
        with suppress(RuntimeError):  # CUDA fails for good after an error in a kernel
            if self._peaks.reserved and torch.cuda.is_initialized():
                free = torch.cuda.mem_get_info(self._device)[0]
                free += torch.cuda.memory_reserved(self._device)
                self._peaks = self._peaks._replace(free_without_pool=free)

    def _read_tensorflow(self, tensorflow: Any) -> None:
        context = sys.modules["tensorflow.python.eager.context"].context_safe()
        if context and context._initialized:
            self._raise_to(tensorflow.config.experimental.get_memory_info("GPU:0")["peak"], 0)

    def _read_jax(self, jax: Any) -> None:
        if sys.modules["jax._src.xla_bridge"]._backends:
            for device in jax.local_devices(backend="gpu"):
                self._raise_to(device.memory_stats()["peak_bytes_in_use"], 0)

    def _raise_to(self, allocated: int, reserved: int) -> None:
        self._peaks = self._peaks._replace(
            allocated=max(self._peaks.allocated, int(allocated)),
            reserved=max(self._peaks.reserved, int(reserved)),
        )

    def _write(self) -> None:
        if self._peaks.allocated:
            with open(os.path.join(self._directory, f"{os.getpid()}.peaks"), "w") as file:
                json.dump(self._peaks, file)
