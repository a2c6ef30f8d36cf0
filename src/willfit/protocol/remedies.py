"""What a plan asks the probe to do. Saved plans hold these fields, so none may go."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Remedies:
    """Each is off at its default."""

    expandable_segments: bool = False
    loss_piece_bytes: int = 0
    step_piece_bytes: int = 0
    optimizer_host_bytes: int = 0  # needs step_piece_bytes
    above_bytes: int = 0  # while the card holds less, the next two do nothing
    recompute: tuple[str, ...] = ()  # modules
    offload_bytes: int = 0
    stream_above_bytes: int = 0
    in_flight_bytes: int = 0  # of the two above
    tensorflow_reserve_bytes: int = 0  # left outside its pool
    jax_fraction: float = 0.0  # of the card, for its pool
    keras_batch_pieces: int = 0
    keras_recompute_share: float = 0.0  # of each model, from its start
    # These change the numbers.
    sixteen_bit: bool = False
    eight_bit_optimizer: bool = False
    frozen_share: float = 0.0
