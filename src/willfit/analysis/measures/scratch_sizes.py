"""The workspace that cuDNN would like for a convolution. docs/evidence.md has the evidence.

None of it is required: every convolution has an engine that takes no workspace.
"""

import math

from willfit.formats.capture import CardSpec, Convolution

Capability = tuple[int, int]

_FIRST_WITH_TENSOR_CORES = {2: (7, 0), 4: (8, 0)}  # by the size of an element
_FIRST_TO_COPY_FLOAT32_OUTPUT = (9, 0)
_FEWEST_FLOAT32_CHANNELS = 64  # with fewer, the copies cost more time than tensor cores save
_MOST_ELEMENTS = 2**31 - 1  # the engines that copy have 32-bit indices
_WINOGRAD_TILE, _WINOGRAD_POINTS = 4, 36
_NEGLIGIBLE_SHARE = 0.01


def preferred_bytes(convolution: Convolution, capability: Capability, benchmarked: bool) -> int:
    """What the fastest engine takes: by cuDNN's guess, or by trial if `benchmarked`."""
    if _has_tensor_cores(convolution, capability):
        return _copies_bytes(convolution, capability)
    return _winograd_bytes(convolution) if benchmarked else 0


def preferred_on(card: CardSpec, convolution: Convolution, benchmarked: bool) -> int:
    """With what a calibration saw above the rule, in passes of this kind, for their size.

    A few samples cannot show that the rule is too high for other shapes, so they only raise it.
    """
    capability, calibration = card.compute_capability, card.calibration
    excess = operands = 0
    for sample in calibration.workspaces if calibration else ():
        if _kind(sample.convolution) == _kind(convolution):
            excess += max(0, sample.bytes - preferred_bytes(sample.convolution, capability, False))
            operands += _operands_bytes(sample.convolution)
    share = excess / max(operands, 1)
    more = int(share * _operands_bytes(convolution)) if share > _NEGLIGIBLE_SHARE else 0
    return preferred_bytes(convolution, capability, benchmarked) + more


def _kind(convolution: Convolution) -> tuple[str, int, bool]:
    return convolution.computes, convolution.element_bytes, convolution.channels_last


def trial_bytes(convolution: Convolution) -> int:
    """A benchmark takes enough for the greediest engine. A real one may know greedier."""
    return max(_operands_bytes(convolution), _winograd_bytes(convolution))


def _operands_bytes(convolution: Convolution) -> int:
    operands = convolution.input, convolution.weight, convolution.output
    return sum(map(math.prod, operands)) * convolution.element_bytes


def _has_tensor_cores(convolution: Convolution, capability: Capability) -> bool:
    first = _FIRST_WITH_TENSOR_CORES.get(convolution.element_bytes)
    return first is not None and capability >= first


def _copies_bytes(convolution: Convolution, capability: Capability) -> int:
    """Tensor cores want channels last, so operands in another layout are copied."""
    operands = [convolution.input, convolution.weight, convolution.output]
    if convolution.channels_last or max(map(math.prod, operands)) > _MOST_ELEMENTS:
        return 0
    if convolution.element_bytes == 4:
        if min(convolution.weight[:2], default=0) < _FEWEST_FLOAT32_CHANNELS:
            return 0
        if convolution.computes == "output" and capability < _FIRST_TO_COPY_FLOAT32_OUTPUT:
            operands.pop()
    return sum(map(math.prod, operands)) * convolution.element_bytes


def _winograd_bytes(convolution: Convolution) -> int:
    """The transformed tiles of the input and the output, and the transformed weights."""
    dense = convolution.weight[1] == convolution.input[1]
    if not dense or convolution.weight[2:] != (3, 3) or convolution.stride != (1, 1):
        return 0
    batch, _, *extent = convolution.output
    outputs, inputs = convolution.weight[:2]
    tiles = batch * math.prod(-(-length // _WINOGRAD_TILE) for length in extent)
    points = tiles * (inputs + outputs) + inputs * outputs
    return _WINOGRAD_POINTS * points * convolution.element_bytes
