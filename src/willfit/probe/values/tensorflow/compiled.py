"""Follows the small values through a function that XLA runs as one operation."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from ...record.tensorflow.graphs import Graphs
from ...record.tensorflow.release import Release
from ..arrays.contents import DECISIVE, MadeUp, Value, is_whole, plain
from ..arrays.rules import derive
from .rules import RULES, VIEWS
from .tensors import RESOURCE, Tensors
from .variables import ASSIGNMENTS, Variables, is_small

_DEEPEST = 80
_ALL_RULES = {**RULES, **VIEWS}
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_CHOICES = ("If", "StatelessIf")
_ONLY_READING = ("ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp")


class Compiled:
    def __init__(
        self, release: Release, graphs: Graphs, tensors: Tensors, variables: Variables
    ) -> None:
        self.graphs, self.dtypes, self.variables = graphs, tensors.dtypes, variables
        self.to_array = release.module("framework.tensor_util").MakeNdarray

    def run(self, function: str, arguments: Sequence[Value]) -> list[Value]:
        """Its results. There are none for a function that was not traced here."""
        graph = self.graphs.of_function(function)
        if graph is not None and len(graph.inputs) == len(arguments):
            return _GraphEvaluation(self, graph, arguments).results()
        self.forget(arguments)
        return []

    def forget(self, arguments: Sequence[Value]) -> None:
        for name in arguments:
            if isinstance(name, bytes):
                self.variables.forget(name)


class _GraphEvaluation:
    def __init__(self, owner: Compiled, graph: Any, arguments: Sequence[Value]) -> None:
        self._owner, self._graph = owner, graph
        self._values: dict[str, Value] = {t.name: v for t, v in zip(graph.inputs, arguments)}

    def results(self) -> list[Value]:
        for operation in _effects_of(self._graph):
            self._perform(operation)
        return [self._value(tensor, 0) for tensor in self._graph.outputs]

    def _perform(self, operation: Any) -> None:
        owner, kind = self._owner, operation.type
        inputs = [self._value(tensor, 0) for tensor in operation.inputs]
        results: list[Any] = []
        if kind == "ReadVariableOp":
            results = [owner.variables.get(inputs[0])] if isinstance(inputs[0], bytes) else []
        elif kind in ASSIGNMENTS and isinstance(inputs[0], bytes):
            owner.variables.assign(inputs[0], kind, inputs[1])
        elif kind in _CALLS:
            results = owner.run(operation.get_attr("f").name, inputs)
        elif kind in _CHOICES:
            test = inputs[0].fill if isinstance(inputs[0], MadeUp) else inputs[0].all()
            branch = operation.get_attr("then_branch" if test else "else_branch")
            results = owner.run(branch.name, inputs[1:])
        else:
            owner.forget(inputs)
        for tensor, value in zip(operation.outputs, results):
            if value is not None:
                self._values[tensor.name] = value

    def _value(self, tensor: Any, depth: int) -> Value:
        if tensor.name not in self._values:
            self._values[tensor.name] = self._work_out(tensor, depth)
        return self._values[tensor.name]

    def _work_out(self, tensor: Any, depth: int) -> Value:
        operation, dtype = tensor.op, self._owner.dtypes.get(tensor.dtype.as_datatype_enum)
        if operation.type == "Identity":
            return self._value(operation.inputs[0], depth)
        if dtype is None:
            return MadeUp(DECISIVE, 0)
        rule, shape = _ALL_RULES.get(operation.type), _shape_of(tensor)
        if depth > _DEEPEST or not (is_whole(dtype) or is_small(shape)):
            return plain(dtype)
        if operation.type == "Const":
            return self._owner.to_array(operation.get_attr("value"))
        if operation.type in ("Shape", "Size"):
            return self._measure(operation, dtype, depth)
        if rule is None:
            return plain(dtype)
        inputs = [self._value(each, depth + 1) for each in operation.inputs]
        shapes = [_shape_of(each) for each in operation.inputs]
        # With a size that tracing left open there is no bound, though real values still serve.
        if any(None in each for each in [shape, *shapes]):
            rule = rule if dtype.kind == "b" else rule._replace(guess=None)
        sizes = [tuple(size or 1 for size in each) for each in [shape, *shapes]]
        return derive(rule, operation.node_def.attr, inputs, sizes[1:], dtype, sizes[0])

    def _measure(self, operation: Any, dtype: Any, depth: int) -> Value:
        shape = _shape_of(operation.inputs[0])
        if None in shape:
            shape = getattr(self._value(operation.inputs[0], depth + 1), "shape", shape)
        if None in shape:
            return plain(dtype)
        return np.array(shape if operation.type == "Shape" else np.prod(shape), dtype)


def _shape_of(tensor: Any) -> tuple[Any, ...]:
    return (None,) if tensor.shape.rank is None else tuple(tensor.shape.as_list())


def _effects_of(graph: Any) -> list[Any]:
    """In order, the operations that call functions or may touch a small variable."""
    if not hasattr(graph, "_willfit_effects"):
        graph._willfit_effects = list(filter(_has_effect, graph.get_operations()))
    return list(graph._willfit_effects)


def _has_effect(operation: Any) -> bool:
    kind = operation.type
    if kind == "ReadVariableOp":
        return is_small(_shape_of(operation.outputs[0]))
    if kind in ASSIGNMENTS:
        shape = _shape_of(operation.inputs[1])
        return None in shape or is_small(shape)
    if kind in _ALL_RULES or kind in _ONLY_READING:
        return False
    is_call = kind in _CALLS or kind in _CHOICES
    return is_call or any(each.dtype.as_datatype_enum == RESOURCE for each in operation.inputs)
