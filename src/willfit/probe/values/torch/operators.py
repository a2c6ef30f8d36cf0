"""Each operator's kind, from its name, schema and tags; and how to run it on the CPU."""

from __future__ import annotations

import re
from typing import Any

import torch

from .cells import BALANCED, LEAST, MOST, PLAIN, View
from .kernels import Arguments, Kernel, Keywords


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


# These write nothing, or only fresh results that would count as unknown anyway.
UNWATCHED = re.compile(
    r"aten::(empty|view|as_strided$|_reshape_alias|unfold$|set_|resize_|record_stream|is_|_assert"
    r"|\w*backward$|cudnn_convolution\w*$"
    # `2 ** x` hands this one a kind of number that cannot pass into Python.
    r"|pow\.Tensor_Tensor_out)"
)
_NEVER_COMPUTED = re.compile(r"backward|foreach|_fused|cudnn|attention|_fft|dropout|quantize")
# Far dearer than their size, or pointless on guessed input.
_HEAVY = re.compile(
    r"mm$|mv$|conv|pool|upsample|grid_sampler|_(layer|batch|group|rms)_norm|linalg_(?!vector|cross)"
    r"|cholesky|triangular|dist_forward|ctc|embedding_bag|rnn|lstm|gru|im2col|col2im|pad\dd"
)
# No overflow is ever found, so the flag and the scale stay as they are.
LEAVE_VALUES = _names("_amp_foreach_non_finite_check_and_unscale _amp_update_scale")
_OVERWRITE = _names("copy fill zero")
CHOICES = _names("argmax argmin max min topk multinomial")
FALLING = _names("lt le ne")
_TESTS = _names("eq ne lt le gt ge isnan isposinf isneginf")
TALLIES = _names("bincount histc sum cumsum scatter_add index_add count_nonzero")

# More hits in gives more hits out.
_MONOTONE = _names(
    "bitwise_and bitwise_or logical_and logical_or mul add any all sum cumsum copy cat max amax "
    "min amin maximum minimum index index_select gather flip roll tril triu count_nonzero gt ge"
)
_ANTITONE = _names("logical_not bitwise_not lt le")
_OPPOSITE = {MOST: LEAST, LEAST: MOST}


class Operator:
    def __init__(self, kernel: Kernel) -> None:
        self.overload, self.with_tensors = kernel.overload, kernel.with_tensors
        schema = self.overload._schema
        self.name = name = schema.name[len("aten::") :].rstrip("_")
        self.is_random = torch.Tag.nondeterministic_seeded in self.overload.tags
        self.is_pointwise = torch.Tag.pointwise in self.overload.tags or name == "copy"
        self.is_heavy = bool(_HEAVY.search(name))
        self.written: list[Any] = [
            argument.name if argument.kwarg_only else index
            for index, argument in enumerate(schema.arguments)
            if argument.alias_info and argument.alias_info.is_write
        ]
        self.overwrites = bool(self.written == [0] and (name in _OVERWRITE or self.is_random))
        aliases = [bool(result.alias_info) for result in schema.returns]
        # Of guessed floats, only these make anything that is worth a note.
        self.reads_guesses = name in CHOICES or name in _TESTS
        self.error_codes = [i for i, result in enumerate(schema.returns) if result.name == "info"]
        self.is_view = any(aliases) and not self.written
        self.is_computable = (
            not _NEVER_COMPUTED.search(name)
            and all(str(result.type) == "Tensor" for result in schema.returns)
            and sum(aliases) == len(self.written) in (0, len(aliases))
            and torch._C._dispatch_has_computed_kernel_for_dispatch_key(kernel.name, "CPU")
        )
        self._parameters = [argument.name for argument in schema.arguments]
        self._defaults = {argument.name: argument.default_value for argument in schema.arguments}

    def named(self, arguments: Arguments, keywords: Keywords) -> Keywords:
        return {**self._defaults, **dict(zip(self._parameters, arguments)), **keywords}

    def changed(self, arguments: Arguments, keywords: Keywords) -> list[Any]:
        return [keywords[slot] if type(slot) is str else arguments[slot] for slot in self.written]


class OperatorCall:
    """One use of an operator, with views in place of its tensors."""

    __slots__ = ("arguments", "keywords", "operator", "outputs", "place", "seed", "views")

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self.views: list[View] = []
        self.arguments: Arguments = ()
        self.keywords: Keywords = {}
        self.outputs: list[tuple[Any, Any]] = []  # size and dtype
        self.seed = self.place = 0

    def compute(self, index: int, mode: int) -> Any:
        operator, mode = self.operator, self._mode_of_inputs(mode)
        arguments = [on_host(value, mode) for value in self.arguments]
        keywords = {name: on_host(value, mode) for name, value in self.keywords.items()}
        for slot, (size, dtype) in zip(operator.written, self.outputs):
            if type(slot) is str:
                keywords[slot] = torch.empty(size, dtype=dtype, device="cpu")
            elif operator.overwrites:
                arguments[slot] = torch.empty(size, dtype=dtype, device="cpu")
            else:
                arguments[slot] = arguments[slot].clone(memory_format=torch.contiguous_format)
        arguments = operator.with_tensors(arguments)
        if operator.is_random:
            result = _seeded(self.seed, operator.overload, arguments, keywords)
        else:
            result = operator.overload(*arguments, **keywords)
        return result[index] if isinstance(result, tuple) else result

    def _mode_of_inputs(self, mode: int) -> int:
        name = self.operator.name
        if mode in (PLAIN, BALANCED) or name in _MONOTONE:
            return mode
        if name in ("eq", "ne") and isinstance(self.arguments[1], (int, float)):
            return _OPPOSITE[mode] if (name == "eq") != bool(self.arguments[1]) else mode
        return _OPPOSITE[mode] if name in _ANTITONE else BALANCED


def on_host(value: Any, mode: int) -> Any:
    if isinstance(value, list):
        return [on_host(item, mode) for item in value]
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if isinstance(value, torch.Generator):
        return None
    return value.read(mode) if isinstance(value, View) else value


def _seeded(seed: int, function: Any, arguments: list[Any], keywords: Keywords) -> Any:
    """The script's own stream of random numbers on the host stays as it was."""
    generator = torch.default_generator
    state = generator.get_state()
    generator.manual_seed(seed)
    try:
        return function(*arguments, **keywords)
    finally:
        generator.set_state(state)
