"""The operators that give the same result when a recomputation calls them again."""

from __future__ import annotations

import functools
import re

import torch

from ..kernels import Arguments, Kernel, Keywords

# These draw from the card's generator and from nothing else.
_DRAWS = re.compile(
    r"aten::(native_dropout|_fused_dropout|bernoulli|uniform|normal|random|randperm|exponential"
    r"|cauchy|geometric|log_normal|multinomial|poisson|binomial|_standard_gamma|_sample_dirichlet"
    r"|rrelu_with_noise|\w*attention(_forward|_backward)?|_fused_sdp_choice)_?(\.|$)"
)


def may_be_unrepeatable(kernel: Kernel) -> bool:
    return kernel.name == "aten::_cudnn_rnn" or _is_random(kernel)


def is_repeatable(kernel: Kernel, arguments: Arguments, keywords: Keywords) -> bool:
    """Apart from chance, PyTorch's own operators follow from their arguments."""
    if kernel.name == "aten::_cudnn_rnn":  # cuDNN keeps the state of its dropout to itself
        names = [argument.name for argument in kernel.overload._schema.arguments]
        given = {**dict(zip(names, arguments)), **keywords}
        return not (given["train"] and given["dropout"] and given["num_layers"] > 1)
    if not _is_random(kernel):
        return True
    is_private = any(isinstance(v, torch.Generator) for v in (*arguments, *keywords.values()))
    return bool(_DRAWS.match(kernel.name)) and not is_private


@functools.lru_cache(maxsize=None)
def _is_random(kernel: Kernel) -> bool:
    return torch.Tag.nondeterministic_seeded in kernel.overload.tags
