"""PyTorch's settings that choose a kernel or its precision. A script may set them around its
forward pass alone, as `sdpa_kernel` and `cudnn.flags` do."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any, Callable

import torch

_SAME_NAMES = """
    cudnn_enabled cudnn_benchmark cudnn_deterministic cudnn_allow_tf32 cudnn_depthwise_kernel
    float32_matmul_precision cublas_allow_fp16_reduced_precision_reduction
    cublas_allow_bf16_reduced_precision_reduction cublas_allow_fp16_accumulation
    math_sdp_allow_fp16_bf16_reduction sdp_priority_order blas_preferred_backend
    linalg_preferred_backend mkldnn_enabled
"""
_ATTENTION = ("flash", "mem_efficient", "math", "cudnn", "overrideable", "fa3")
# Each inherits from those before it.
_PRECISIONS = [("generic", "all"), *(("cuda", each) for each in ("all", "matmul", "conv", "rnn"))]


def _switches() -> list[tuple[Callable[[], Any], Callable[..., Any]]]:
    """Those of this release."""
    native, attention = torch._C, torch.backends.mha
    names = [(f"_get_{name}", f"_set_{name}") for name in _SAME_NAMES.split()]
    names += [(f"_get_{name}_sdp_enabled", f"_set_sdp_use_{name}") for name in _ATTENTION]
    found = [
        (getattr(native, get), getattr(native, put)) for get, put in names if hasattr(native, get)
    ]
    if hasattr(native, "_get_fp32_precision_getter"):
        get, put = native._get_fp32_precision_getter, native._set_fp32_precision_setter
        found += [(partial(get, *each), partial(put, *each)) for each in _PRECISIONS]
    return [
        *found,
        (
            _get_determinism,
            lambda on, warns: native._set_deterministic_algorithms(on, warn_only=warns),
        ),
        (attention.get_fastpath_enabled, attention.set_fastpath_enabled),
        (torch.get_default_dtype, torch.set_default_dtype),
    ]


def _get_determinism() -> tuple[bool, bool]:
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    return torch.are_deterministic_algorithms_enabled(), warns


_SWITCHES = _switches()


def _read(get: Callable[[], Any]) -> Any:
    with suppress(RuntimeError):  # the older switches of TF32, once the newer have been used
        return get()


def read_switches() -> list[Any]:
    return [_read(get) for get, _ in _SWITCHES]


def set_switches(wanted: list[Any]) -> bool:
    """Whether they then all read as wanted."""
    for (get, put), value in zip(_SWITCHES, wanted):
        if value is not None and _read(get) != value:
            put(*value) if type(value) is tuple else put(value)
    return all(value in (None, now) for value, now in zip(wanted, read_switches()))
