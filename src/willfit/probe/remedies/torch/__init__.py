"""Applies a plan's remedies to PyTorch. The same code serves the real card and the virtual one."""

from __future__ import annotations

import os
import sys

import torch

from ....protocol.remedies import Remedies
from ..driver import can_expand_segments
from .calls import around_modules
from .card import MOVERS, CardAccess
from .saving import Saving


def apply(remedies: Remedies, card: CardAccess) -> None:
    if remedies.expandable_segments:
        _expand_segments(True)
        torch.cuda._lazy_call(_keep_to_what_the_driver_has)
    if remedies.recompute or any(getattr(remedies, name) for name in MOVERS.values()):
        card.side_streams.follow()
    _apply_inexact(remedies, card)
    if remedies.loss_piece_bytes:
        from .loss import split_losses

        split_losses(card, remedies.loss_piece_bytes)
    if remedies.step_piece_bytes:
        from .optimizers import step_in_pieces

        step_in_pieces(card, remedies.step_piece_bytes, remedies.optimizer_host_bytes)
    if remedies.stream_above_bytes:
        from .moving.streaming import stream_weights

        stream_weights(card, remedies.stream_above_bytes, remedies.in_flight_bytes)
    if remedies.recompute or remedies.offload_bytes:
        _relieve_saved_tensors(remedies, card)


def _keep_to_what_the_driver_has() -> None:
    """A plan may have been made elsewhere. This runs before the first allocation."""
    if not can_expand_segments():
        sys.stderr.write(
            "willfit: This driver has no expandable segments, so the job runs without them, and "
            "may need more memory than was planned. Make the plan on this machine.\n"
        )
        _expand_segments(False)


def _expand_segments(expands: bool) -> None:
    """On top of the user's own settings, which a new setting would otherwise reset."""
    given = os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF")
    settings = ",".join(filter(None, [given, f"expandable_segments:{expands}"]))
    newer = getattr(torch._C, "_accelerator_setAllocatorSettings", None)
    (newer or torch.cuda.memory._set_allocator_settings)(settings)


def _apply_inexact(remedies: Remedies, card: CardAccess) -> None:
    from . import inexact

    if remedies.sixteen_bit:
        inexact.compute_in_16_bits(card)
    if remedies.eight_bit_optimizer:
        inexact.use_8_bit_adam(card)
    if remedies.frozen_share:
        inexact.freeze_first(remedies.frozen_share)


def _relieve_saved_tensors(remedies: Remedies, card: CardAccess) -> None:
    saving = Saving(card, remedies.above_bytes)
    if remedies.recompute:
        from .recomputing.recompute import Recomputation

        recomputation = Recomputation(card, saving, remedies.recompute)
        around_modules(recomputation.call)
        saving.reliefs.append(recomputation.drop_oldest)
    if remedies.offload_bytes:
        from .moving.offload import Offload

        offload = Offload(card, remedies.offload_bytes, remedies.in_flight_bytes)
        saving.keep = offload.keep
        saving.reliefs.append(offload.send_oldest)
    saving.start()
