"""Recomputation and accumulation in TensorFlow's graphs."""

from __future__ import annotations

from typing import Any, Callable

import tensorflow as tf
from keras.src.backend.tensorflow import trainer
from keras.src.trainers.data_adapters.data_adapter_utils import unpack_x_y_sample_weight
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.eager import record
from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext

from ...runtime.patching import wrap
from .pieces import joined, split, splits_exactly
from .segments import layers_in

# A repeat reads and assigns Keras's variables through a scope of its own.
_REPEATABLE = (
    *("ReadVariableOp", "ResourceGather", "VariableShape", "Assert"),
    *("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"),
)


def is_tensor(value: Any) -> bool:
    return isinstance(value, tf.Tensor)


def is_differentiating(tensors: list[Any]) -> bool:
    """Only a graph shows whether a layer can be repeated."""
    is_traced = tf.inside_function() and not tf.distribute.has_strategy()
    return bool(is_traced and record.could_possibly_record())


def read(variable: Any) -> Any:
    return tf.convert_to_tensor(variable)


def mark() -> int:
    return len(tf.compat.v1.get_default_graph().get_operations())


def is_pure(first: int, inputs: list[Any], values: list[Any]) -> bool:
    """Whether the operations since the mark draw nothing, and read nothing that a repeat would
    not be given. A gradient would never reach that."""
    operations = tf.compat.v1.get_default_graph().get_operations()[first:]
    handles = [handle for value in values for handle in value.op.inputs]
    known = {*map(id, inputs), *map(id, handles), *map(id, values)}
    for operation in operations:
        if operation._is_stateful and operation.type not in _REPEATABLE:
            return False
        for tensor in operation.inputs:
            matters = tensor.dtype.is_floating or tensor.dtype == tf.resource
            if matters and id(tensor) not in known and tensor.op.type != "Const":
                return False
        known.update(map(id, operation.outputs if operation.type != "Placeholder" else ()))
    return True


def checkpoint(
    repeat: Callable[..., list[Any]], inputs: list[Any], values: list[Any], results: list[Any]
) -> list[Any]:
    """Unlike `tf.recompute_grad` it takes results that are made already, and holds under XLA."""

    def passed_on(*arguments: Any) -> Any:
        def gradient(*upstream: Any) -> Any:
            flows = [i for i, each in enumerate(upstream) if _is_real(each, results[i])]
            tensors, flowing = _after(inputs, [tf.convert_to_tensor(upstream[i]) for i in flows])
            sources = [each for each in [*tensors, *values] if each.dtype.is_floating]
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(sources)
                again = repeat(tensors, values)
            found = iter(tape.gradient([again[i] for i in flows], sources, flowing))
            return [next(found) if each.dtype.is_floating else None for each in arguments]

        return [tf.stop_gradient(each) for each in results], gradient

    is_fit = not any(each.dtype.is_complex for each in [*inputs, *values, *results])
    is_fit &= any(each.dtype.is_floating for each in results)
    return list(tf.custom_gradient(passed_on)(*inputs, *values)) if is_fit else results


def _is_real(gradient: Any, result: Any) -> bool:
    return gradient is not None and bool(result.dtype.is_floating)


def _after(tensors: list[Any], gradients: list[Any]) -> tuple[list[Any], list[Any]]:
    """Otherwise the repeat would be run early, or merged with the first call."""
    if GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph()):
        held = xla.optimization_barrier(*tensors, *gradients)
        for new, old in zip(held, [*tensors, *gradients]):
            new.set_shape(old.shape)
        return list(held[: len(tensors)]), list(held[len(tensors) :])
    with tf.control_dependencies(gradients):
        return [tf.identity(each) for each in tensors], gradients


def accumulate(count: int) -> None:
    def train_step(original: Any, model: Any, data: Any) -> Any:
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        weights = model.trainable_weights
        # An optimizer treats an embedding's sparse gradient differently from a sum of dense ones.
        is_sparse = any("Embedding" in type(each).__name__ for each in layers_in(model))
        is_dense = all(map(is_tensor, tf.nest.flatten((x, y)))) and not is_sparse
        is_usual = weights and is_dense and not tf.distribute.has_strategy()
        if not (is_usual and splits_exactly(model, x, y)):
            return original(model, data)
        pieces = split(model, (x, y, sample_weight), count)
        unused: set[int] = set()

        def add_piece(index: Any, total: Any, sums: Any, predictions: Any) -> Any:
            inputs, targets, shares = tf.nest.map_structure(lambda each: each[index], pieces)
            with tf.GradientTape() as tape:
                predicted = model(inputs, training=True)
                loss = model.compute_loss(inputs, targets, predicted, shares) / count
                scaled = model.optimizer.scale_loss(loss)
            gradients = tape.gradient(scaled, weights)
            unused.update(place for place, each in enumerate(gradients) if each is None)
            sums = [old if new is None else old + new for old, new in zip(sums, gradients)]
            predictions = predictions.write(index, tf.cast(predicted, "float32"))
            return index + 1, total + tf.cast(loss, "float32"), sums, predictions

        start = [tf.zeros(weight.shape, weight.dtype) for weight in weights]
        _, loss, sums, predictions = tf.while_loop(
            lambda index, *_: index < count,
            add_piece,
            (0, 0.0, start, tf.TensorArray("float32", count)),
            parallel_iterations=1,
            maximum_iterations=count,
        )
        model._loss_tracker.update_state(loss, sample_weight=tf.shape(y)[0])
        gradients = [None if place in unused else each for place, each in enumerate(sums)]
        model.optimizer.apply_gradients(zip(gradients, weights))
        predicted = tf.cast(joined(predictions.stack(), y), model.outputs[0].dtype)
        return model.compute_metrics(x, y, predicted, sample_weight=sample_weight)

    wrap(getattr(trainer, "TensorFlowTrainer", None) or trainer.Trainer, "train_step", train_step)
