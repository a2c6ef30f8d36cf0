"""Stands before every kernel, and refuses what a card would not do.

Kernels do nothing here, so one that is given a null pointer would otherwise seem to succeed. That
costs time, so it begins with a plan, or when the script first empties a storage.
"""

from __future__ import annotations

import ctypes
import re
from typing import Any, Callable, Iterator

import torch

from ....runtime.patching import wrap
from .. import kernels
from ..kernels import Arguments, Kernel, Keywords
from ..operators import UNWATCHED

_LAUNCHES = re.compile(r"aten::(\w*backward|cudnn_convolution\w*)$")  # of the unwatched
Check = Callable[[Kernel, Arguments, Keywords], None]


class KernelChecker:
    def __init__(self, library: Any) -> None:
        self.checks: list[Check] = []
        self.on_no_memory: Callable[[str], None] = _fail
        self._enter, self.leave = library.willfit_enter_operator, library.willfit_leave_operator
        # By an extension, Triton or a CUDA graph: kernels of which nothing is known.
        self.foreign_launches = ctypes.c_size_t.in_dll(library, "willfit_foreign_launches")
        for name in kernels.kernels_of("CUDA"):
            if _LAUNCHES.match(name) or not UNWATCHED.match(name):
                kernels.watch(name, "CUDA")

    def admit(self, kernel: Kernel, arguments: Arguments, keywords: Keywords) -> KernelChecker:
        """Unless it raises, `leave` must follow."""
        if any(map(_lacks_memory, tensors_on_card((*arguments, *keywords.values())))):
            self.on_no_memory(f"{kernel.name} was given a tensor that has elements and no memory")
        for check in self.checks:
            check(kernel, arguments, keywords)
        self._enter()
        return self


def checker_of(library: Any) -> KernelChecker:
    if not kernels.checkers:
        kernels.checkers.append(KernelChecker(library))
    checker: KernelChecker = kernels.checkers[0]
    return checker


def watch_emptying(library: Any) -> None:
    def resize(original: Callable[..., Any], storage: Any, size: int) -> Any:
        if not size and storage.device.type == "cuda":
            checker_of(library)
        return original(storage, size)

    wrap(torch.UntypedStorage, "resize_", resize)


def _fail(why: str) -> None:
    raise RuntimeError(f"A real card would make an illegal memory access: {why}.")


def tensors_on_card(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, torch.Tensor):
            if value.is_cuda and value.layout is torch.strided:
                yield value
        elif type(value) in (list, tuple) and value and type(value[0]) is not int:
            yield from tensors_on_card(value)


def _lacks_memory(tensor: Any) -> bool:
    try:
        is_null = tensor.data_ptr() == tensor.storage_offset() * tensor.element_size()
    except RuntimeError:  # a streamed weight's storage refuses by itself
        is_null = True
    return bool(is_null and tensor.numel() and not tensor._is_zerotensor())
