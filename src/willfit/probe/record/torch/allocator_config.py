"""Records the allocator's settings at the first allocation, and each change after it."""

from __future__ import annotations

from typing import Any, Callable

import torch

from ....protocol.records.allocator import AllocatorConfigured
from ...runtime.patching import wrap
from ...runtime.session import Session

_SETTERS = (
    "_accelerator_setAllocatorSettings",
    "_cuda_cudaCachingAllocator_set_allocator_settings",
)


class AllocatorConfig:
    def __init__(self, session: Session, empties_for_pools: bool) -> None:
        self._session, self._empties_for_pools = session, empties_for_pools
        self._earlier: dict[str, None] = {}  # the latest comes last
        self._is_described = False

    def watch(self) -> None:
        for name in _SETTERS:
            if hasattr(torch._C, name):
                wrap(torch._C, name, self._set)

    def describe(self) -> None:
        settings = torch.cuda.memory._snapshot()["allocator_settings"]
        settings.update(empties_for_pools=self._empties_for_pools, earlier=list(self._earlier))
        self._session.write(AllocatorConfigured(settings, is_change=self._is_described))
        self._is_described = True

    def _set(self, original: Callable[..., None], *arguments: Any) -> None:
        if hasattr(torch._C, "_accelerator_getAllocatorSettings"):
            text = torch._C._accelerator_getAllocatorSettings()
            self._earlier.pop(text, None)
            self._earlier[text] = None
        original(*arguments)
        if self._is_described:
            self.describe()
