"""Recomputes runs of layers in the backward pass.

Each is first called as usual, which updates its statistics, seeds and losses once. The repeat sees
the variables as they were before that call, and what it assigns is thrown away.
"""

from __future__ import annotations

import copy
import pickle
import random
import threading
from contextlib import contextmanager
from typing import Any, Callable, Iterator, List

import numpy as np
from keras.src import tree
from keras.src.backend.common import global_state
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.backend.common.stateless_scope import StatelessScope
from keras.src.layers.layer import Layer
from keras.src.ops.function import Function

from ...runtime.patching import wrap
from ..surroundings import Surroundings
from .segments import Segment, cut, graph_of, layers_in

Tensors = List[Any]
_CONTEXT, _AUTOCAST, _STATELESS = "current_call_ctx", "autocast_scope", "stateless_scope"


class _Position(threading.local):
    is_decided = False  # by a model or block further out


class Recomputation:
    def __init__(self, engine: Any, share: float) -> None:
        self._engine, self._share, self._place = engine, share, _Position()

    def start(self) -> None:
        wrap(Function, "_run_through_graph", self._run_graph)
        wrap(Layer, "__call__", self._call_layer)

    def _applies(self, tensors: Tensors) -> bool:
        context = global_state.get_global_attribute(_CONTEXT)
        return bool(
            not self._place.is_decided
            and context is not None
            and getattr(context, "training", None) is not False
            and not global_state.get_global_attribute("symbolic_scope")
            and tensors
            and self._engine.is_differentiating(tensors)
        )

    @contextmanager
    def _decided(self, is_decided: bool = True) -> Iterator[None]:
        before, self._place.is_decided = self._place.is_decided, is_decided
        try:
            yield
        finally:
            self._place.is_decided = before

    def _run_graph(
        self,
        original: Any,
        graph: Any,
        inputs: Any,
        operation_fn: Callable[[Any], Any] = lambda operation: operation,
        call_fn: Any = None,
    ) -> Any:
        given = tree.flatten(inputs)
        is_plain = call_fn is None and not getattr(graph, "_nnx_op_mapping", None)
        if not (is_plain and all(map(self._engine.is_tensor, given)) and self._applies(given)):
            return original(graph, inputs, operation_fn, call_fn)
        known = dict(zip(map(id, graph.inputs), given))
        for segment in cut(graph, self._share):
            known.update(zip(segment.results, self._run_segment(segment, known, operation_fn)))
        return tree.pack_sequence_as(graph._outputs_struct, [known[id(x)] for x in graph.outputs])

    def _run_segment(self, segment: Segment, known: dict[int, Any], operation_fn: Any) -> Tensors:
        read = {id(tensor): None for node in segment.nodes for tensor in node.input_tensors}
        keys = [key for key in read if key in known]

        def run(tensors: Tensors) -> Tensors:
            values = dict(zip(keys, tensors))
            for node in segment.nodes:
                arguments, keywords = node.arguments.fill_in(values)
                outputs = operation_fn(node.operation)(*arguments, **keywords)
                values.update(zip(map(id, node.outputs), tree.flatten(outputs)))
            return [values[key] for key in segment.results]

        inputs = [known[key] for key in keys]
        if segment.treatment == "recompute":
            layers = [layer for node in segment.nodes for layer in layers_in(node.operation)]
            return self._recomputed(run, inputs, layers)
        with self._decided(segment.treatment == "keep"):
            return run(inputs)

    def _call_layer(self, original: Any, layer: Any, *arguments: Any, **keywords: Any) -> Any:
        """A model that is written as a class has no graph, so its blocks are taken one by one."""
        leaves = tree.flatten((arguments, keywords))
        inputs = list({id(x): x for x in leaves if self._engine.is_tensor(x)}.values())
        if not (self._applies(inputs) and self._is_block(layer)):
            return original(layer, *arguments, **keywords)
        outputs: Tensors = []

        def run(tensors: Tensors) -> Tensors:
            new = dict(zip(map(id, inputs), tensors))
            these, those = tree.map_structure(lambda x: new.get(id(x), x), (arguments, keywords))
            outputs.append(original(layer, *these, **those))
            # Of several results one may be unused, and its weights must then get no gradient.
            return [outputs.pop()] if self._engine.is_tensor(outputs[-1]) else []

        return (self._recomputed(run, inputs, layers_in(layer)) or outputs)[0]

    def _is_block(self, layer: Any) -> bool:
        """It has layers of its own, and at most a third of the model's."""
        everything = _in_order(global_state.get_global_attribute(_CONTEXT).entry_layer)
        first = everything[: round(self._share * len(everything))]
        size = len(layers_in(layer))
        is_part = 1 < size <= len(everything) / 3 and graph_of(layer) is None
        return is_part and any(each is layer for each in first)

    def _recomputed(
        self, run: Callable[[Tensors], Tensors], inputs: Tensors, layers: list[Any]
    ) -> Tensors:
        engine = self._engine
        # In 8-bit floats, a layer's gradient also carries its new scales.
        is_ready = all(each.built and each.quantization_mode != "float8" for each in layers)
        if not (is_ready and all(map(engine.is_tensor, inputs))):
            with self._decided():
                return run(inputs)
        variables = list({id(v): v for layer in layers for v in layer.variables}.values())
        outer = global_state.get_global_attribute(_STATELESS)
        mapping = dict(outer.state_mapping if outer else {})
        values = [engine.read(mapping.get(id(each), each._value)) for each in variables]
        masks = [get_keras_mask(tensor) for tensor in inputs]
        context = copy.copy(global_state.get_global_attribute(_CONTEXT))
        autocast = global_state.get_global_attribute(_AUTOCAST)

        def repeat(tensors: Tensors, weights: Tensors) -> Tensors:
            scope = StatelessScope(initialize_variables=False)
            scope.state_mapping = {**mapping, **dict(zip(map(id, variables), weights))}
            states = {_CONTEXT: copy.copy(context), _AUTOCAST: autocast, _STATELESS: scope}
            with self._decided(), _keras_state(states):
                again: Tensors = surroundings.call_again(run, _masked(tensors, masks))
            return again

        draws, mark, surroundings = _python_draws(), engine.mark(), _surroundings_of(layers)
        with self._decided():
            results = run(inputs)
        is_pure = _python_draws() == draws and engine.is_pure(mark, [*inputs, *masks], values)
        is_pure = is_pure and surroundings.are_untouched()
        if not (is_pure and results and all(map(engine.is_tensor, results))):
            return results
        recomputed = engine.checkpoint(repeat, inputs, values, results)
        return _masked(recomputed, [get_keras_mask(tensor) for tensor in results])


def _surroundings_of(layers: list[Any]) -> Surroundings:
    """With the layers' own attributes, such as a `Lambda`'s function, since none is put back."""
    surroundings = Surroundings(lambda value: isinstance(value, Layer))
    for layer in layers:
        surroundings.add_layer(layer, "call")
        for name in vars(layer):
            if not name.startswith("_"):
                surroundings.add_attribute(layer, name)
    return surroundings


def _in_order(layer: Any) -> list[Any]:
    return [layer, *(each for child in layer._layers for each in _in_order(child))]


def _masked(tensors: Tensors, masks: Tensors) -> Tensors:
    for tensor, mask in zip(tensors, masks):
        if mask is not None:
            set_keras_mask(tensor, mask)
    return list(tensors)


def _python_draws() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


@contextmanager
def _keras_state(states: dict[str, Any]) -> Iterator[None]:
    before = {name: global_state.get_global_attribute(name) for name in states}
    try:
        for name, state in states.items():
            global_state.set_global_attribute(name, state)
        yield
    finally:
        for name, state in before.items():
            global_state.set_global_attribute(name, state)
