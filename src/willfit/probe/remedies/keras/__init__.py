"""Applies a plan's remedies to Keras 3, on TensorFlow or JAX. No model is changed, so none of
its saved files is."""

from __future__ import annotations

import importlib

from keras import backend

from ....protocol.remedies import Remedies


def apply(remedies: Remedies) -> None:
    if backend.backend() not in ("tensorflow", "jax"):
        return
    engine = importlib.import_module(f".{backend.backend()}", __name__)
    if remedies.keras_recompute_share:
        from .recompute import Recomputation

        Recomputation(engine, remedies.keras_recompute_share).start()
    if remedies.keras_batch_pieces > 1:
        engine.accumulate(remedies.keras_batch_pieces)
