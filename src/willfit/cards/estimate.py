"""Figures for cards that nobody has measured. Each rule errs towards less room."""

import math

from willfit.cards.card import Card
from willfit.cards.sizes import MIB

GENERIC_CAPABILITY = (8, 6)
GENERIC_MULTIPROCESSORS = 68

_RESERVE_MIB = 448
_RESERVE_BEFORE_TURING_MIB = 192
_USABLE_SHARE = 0.992
_GDDR_CAPABILITIES = {(3, 7), (6, 1), (7, 5), (8, 6), (8, 9)}

_CONTEXT_BASE_MIB = 52
_CONTEXT_MIB_PER_1024_THREADS = 2.3
_HOPPER_EXTRA_MIB = 110
_CONTEXT_LOW, _CONTEXT_HIGH = 0.65, 1.2


def threads_per_multiprocessor(capability: tuple[int, int]) -> int:
    """The most threads that can be resident on one SM."""
    if capability == (7, 5):
        return 1024
    if (8, 6) <= capability < (9, 0) or capability >= (11, 0):
        return 1536
    return 2048


def usable_bytes(total_bytes: int, capability: tuple[int, int]) -> int:
    """What CUDA reports, at least, for a card on which nvidia-smi shows this total."""
    reserve = _RESERVE_MIB if capability >= (7, 5) else _RESERVE_BEFORE_TURING_MIB
    return max(0, int(total_bytes / MIB * _USABLE_SHARE) - reserve) * MIB


def estimate_capacity(nominal_bytes: int, capability: tuple[int, int], category: str) -> int:
    """What CUDA reports, at least, for a card sold with this much memory."""
    # These ship with ECC on, and GDDR keeps the check bits in the memory itself.
    if category == "datacenter" and capability in _GDDR_CAPABILITIES:
        nominal_bytes = nominal_bytes * 15 // 16
    return usable_bytes(nominal_bytes, capability)


def estimate_context(capability: tuple[int, int], multiprocessors: int) -> tuple[int, int, int]:
    """The context's typical, low and high size in bytes."""
    # The driver sets a stack aside for every thread that can be resident.
    threads = multiprocessors * threads_per_multiprocessor(capability)
    mib = _CONTEXT_BASE_MIB + _CONTEXT_MIB_PER_1024_THREADS * threads / 1024
    # The H100 lies this far above the line; data-centre Blackwell is assumed to follow it.
    if capability[0] in (9, 10):
        mib += _HOPPER_EXTRA_MIB
    return (
        math.ceil(mib) * MIB,
        math.floor(mib * _CONTEXT_LOW) * MIB,
        math.ceil(mib * _CONTEXT_HIGH) * MIB,
    )


def estimated_card(
    capacity_bytes: int, name: str, capability: tuple[int, int], multiprocessors: int
) -> Card:
    """An unlisted card, with the context estimated for its chip."""
    typical, low, high = estimate_context(capability, multiprocessors)
    return Card(name, capacity_bytes, capability, multiprocessors, typical, (low, high))


def generic_card(capacity_bytes: int, name: str) -> Card:
    """A card known only by its capacity. It is given the chip of an RTX 3080."""
    return estimated_card(capacity_bytes, name, GENERIC_CAPABILITY, GENERIC_MULTIPROCESSORS)
