"""Recomputation and accumulation in JAX's programs, which are pure already."""

from __future__ import annotations

from typing import Any, Callable

import jax
from keras.src.backend.jax import trainer

from ...runtime.patching import wrap
from .pieces import joined, split, splits_exactly


def is_tensor(value: Any) -> bool:
    return isinstance(value, jax.Array)


def is_differentiating(tensors: list[Any]) -> bool:
    """Or may be. In a program that takes no gradient, a checkpoint does nothing."""
    return any(isinstance(tensor, jax.core.Tracer) for tensor in tensors)


def read(variable: Any) -> Any:
    return variable


def mark() -> None:
    """There is nothing to look for afterwards."""


def is_pure(first: None, inputs: list[Any], values: list[Any]) -> bool:
    return True


def checkpoint(
    repeat: Callable[..., list[Any]], inputs: list[Any], values: list[Any], results: list[Any]
) -> list[Any]:
    """XLA merges what is still needed of the first call, such as statistics, with this one."""
    return list(jax.checkpoint(repeat)(inputs, values))


def accumulate(count: int) -> None:
    def loss_and_updates(original: Any, model: Any, weights: Any, *rest: Any, **more: Any) -> Any:
        if len(rest) != 5 or not more.get("training") or not splits_exactly(model, *rest[2:4]):
            return original(model, weights, *rest, **more)
        frozen, metrics, x, y, sample_weight = rest

        def loss_of(given: Any, piece: Any) -> Any:
            scaled, (loss, predicted, *_) = original(model, given, frozen, metrics, *piece, **more)
            return scaled / count, (loss / count, predicted)

        def add_piece(sums: Any, piece: Any) -> Any:
            gradients, found = jax.grad(loss_of, has_aux=True)(fixed, piece)
            return jax.tree.map(jax.numpy.add, sums, gradients), found

        fixed = jax.lax.stop_gradient(weights)
        start = jax.tree.map(jax.numpy.zeros_like, fixed)
        pieces = split(model, (x, y, sample_weight), count)
        sums, (losses, predictions) = jax.lax.scan(add_piece, start, pieces)
        # Keras takes only the gradient of this, which is the sums.
        stand_in = sum((total * weight).sum() for total, weight in zip(sums, weights))
        return stand_in + 0.0, (losses.sum(), joined(predictions, y), frozen, metrics)

    kind = getattr(trainer, "JAXTrainer", None) or trainer.Trainer
    wrap(kind, "compute_loss_and_updates", loss_and_updates)
