"""Gives the pool of TensorFlow or JAX more of the card. Each reads its setting at first use."""

from __future__ import annotations

import os

from ...protocol.remedies import Remedies


def widen_pools(remedies: Remedies) -> None:
    """A setting of the user's own stays."""
    if remedies.tensorflow_reserve_bytes or remedies.jax_fraction:
        os.environ.setdefault("CUDA_MODULE_LOADING", "LAZY")  # there is no room for every kernel
    if remedies.tensorflow_reserve_bytes:
        megabytes = remedies.tensorflow_reserve_bytes >> 20
        os.environ.setdefault("TF_DEVICE_MIN_SYS_MEMORY_IN_MB", str(megabytes))
    if remedies.jax_fraction and "XLA_CLIENT_MEM_FRACTION" not in os.environ:
        os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", str(remedies.jax_fraction))
