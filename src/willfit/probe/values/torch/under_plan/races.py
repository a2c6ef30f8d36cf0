"""Tells the card's order.c what each kernel reads and writes, and fails one that would race."""

from __future__ import annotations

import ctypes
from typing import Any, Iterator

import torch
from torch.utils._pytree import tree_leaves

from .. import kernels
from ..kernels import Arguments, Kernel, Keywords
from .kernel_checks import checker_of


def attach(library: Any) -> None:
    extent = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_bool]
    on_card, on_host = library.willfit_touch, library.willfit_touch_from_host
    on_card.argtypes, on_host.argtypes = [*extent, ctypes.c_void_p, ctypes.c_int], extent
    on_card.restype = on_host.restype = ctypes.c_bool

    def touch(kernel: Kernel, values: Any, writes: bool) -> None:
        for tensor in _tensors(values):
            place, index = (tensor.data_ptr(), _span(tensor), writes), tensor.device.index
            if tensor.is_cuda:
                is_in_order = on_card(*place, torch._C._cuda_getCurrentRawStream(index), index)
            else:  # a copy's end on the host is seen by the copy itself
                is_in_order = kernel.key is not torch._C.DispatchKey.CPU or on_host(*place)
            if not is_in_order:
                raise RuntimeError(f"{kernel.name} races with work on another stream")

    def before(kernel: Kernel, arguments: Arguments, keywords: Keywords) -> None:
        for index, slot in enumerate(kernel.overload._schema.arguments):
            value = arguments[index] if index < len(arguments) else keywords.get(slot.name)
            touch(kernel, value, bool(slot.alias_info and slot.alias_info.is_write))

    def after(kernel: Kernel, arguments: Arguments, keywords: Keywords, result: Any) -> None:
        if not any(slot.alias_info for slot in kernel.overload._schema.returns):
            touch(kernel, result, True)

    library.willfit_watch_order()
    checker_of(library).checks.append(before)
    kernels.observe(after)


def _tensors(values: Any) -> Iterator[Any]:
    for value in tree_leaves(values):
        is_dense = isinstance(value, torch.Tensor) and value.layout is torch.strided
        if is_dense and value.numel() and not value.is_nested:
            yield value


def _span(tensor: Any) -> int:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return int((last + 1) * tensor.element_size())
