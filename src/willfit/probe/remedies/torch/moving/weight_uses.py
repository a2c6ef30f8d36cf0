"""The uses of a streamed weight that are known to be safe, and where the others begin."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch.nn import functional

from ....runtime.patching import wrap

_DESCRIBE = """
    __hash__ __len__ _has_compatible_shallow_copy_type _is_view _is_zerotensor _use_count dim
    element_size get_device is_complex is_conj is_contiguous is_floating_point is_inference is_neg
    ndimension nelement numel requires_grad_ result_type size storage_offset stride
"""
_ATTRIBUTES = """
    _backward_hooks _base _grad _version device dtype grad grad_dtype grad_fn itemsize layout names
    nbytes ndim output_nr requires_grad retains_grad shape
"""
_DESCRIBERS, _DESCRIPTIONS = frozenset(_DESCRIBE.split()), frozenset(_ATTRIBUTES.split())
_READ = """
    __matmul__ __rmatmul__ _native_multi_head_attention _transformer_encoder_layer_fwd add addmm
    baddbmm bfloat16 bmm clone contiguous conv1d conv2d conv3d conv_transpose1d conv_transpose2d
    conv_transpose3d einsum embedding float half index_select linear matmul mm mul
    multi_head_attention_forward to type_as
"""
_READERS = [
    getattr(owner, name)
    for owner in (torch, torch.Tensor, functional)
    for name in _READ.split()
    if callable(getattr(owner, name, None))
]
_DIFFERENTIATORS = (torch.autograd.backward, torch.autograd.grad, torch.Tensor.backward)


def runs_backward(function: Any) -> bool:
    """Which is done by another thread, and calls the script's own code."""
    return function in _DIFFERENTIATORS


def only_describes(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    if name not in ("__get__", "__set__"):
        return name in _DESCRIBERS
    attribute = getattr(function.__self__, "__name__", "")
    return attribute in _DESCRIPTIONS or attribute.startswith("is_")


def only_reads(function: Any, keywords: dict[str, Any]) -> bool:
    """An embedding with `max_norm` changes its weight."""
    writes = keywords.get("out") is not None or keywords.get("max_norm") is not None
    return not writes and function in _READERS


def may_hold_address(result: Any) -> bool:
    """As a number, a storage or a capsule may. A view can be followed."""
    parts = result if isinstance(result, (tuple, list)) else [result]
    return not all(part is None or isinstance(part, torch.Tensor) for part in parts)


def keep_fast_paths(streamed: type) -> None:
    """PyTorch's transformers take other kernels for weights of a subclass, with other results."""

    def has_torch_function(original: Callable[[Any], bool], values: Any) -> bool:
        return original([value for value in values if type(value) is not streamed] or [None])

    wrap(torch.overrides, "has_torch_function", has_torch_function)
    builtin = torch.overrides.has_torch_function, "aten::has_torch_function"
    torch.jit._builtins._register_builtin(*builtin)  # so that they can still be scripted


def before_native_use(give_back: Callable[[Any], None], end: Callable[[], None]) -> None:
    """TorchScript, compiled code and CUDA graphs read weights without calling Python."""

    def scripting(original: Callable[..., Any], module: Any, *rest: Any, **more: Any) -> Any:
        give_back(list(module.parameters()))
        return original(module, *rest, **more)

    def capturing(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        end()
        return original(*arguments, **keywords)

    def compilation_begins(*details: object) -> None:
        end()

    def compiling(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Libraries wrap functions that are never called, so this alone ends nothing."""
        from torch._dynamo.callback import callback_handler

        if compilation_begins not in callback_handler.start_callbacks:
            callback_handler.register_start_callback(compilation_begins)
        return original(*arguments, **keywords)

    wrap(torch.jit._recursive, "create_script_module", scripting)
    wrap(torch.cuda.CUDAGraph, "capture_begin", capturing)
    wrap(torch, "compile", compiling)
