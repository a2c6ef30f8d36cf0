"""Leads from a node that the executor runs back to the graph and the line that made it."""

from __future__ import annotations

import itertools
import re
import weakref
from functools import lru_cache
from typing import Any, Iterator

from ..bfc.traces import Trace

# What inlining and the graph optimizers put around a node's name.
_ADDED_BEFORE = re.compile(
    r"((Func/)?(Stateful)?PartitionedCall[_\d]*/|.*/(then|else|body|cond|branch\d*)/_\d+/)*"
)
_ADDED_AFTER = re.compile(r"(-\d+)+-\w+-LayoutOptimizer$|-\d+-CastTo\w+-AutoMixedPrecision$|/_\d+$")
_GRADIENT = re.compile(r"(^|/)(gradient_tape|gradients(_\d+)?)/")
_UPDATES = ("Apply", "SparseApply", "ResourceApply", "ResourceSparseApply")


class Graphs:
    def __init__(self) -> None:
        self._functions: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._trains: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()

    def add(self, name: str | bytes, graph: Any) -> None:
        self._functions[name.decode() if isinstance(name, bytes) else name] = graph

    def of_function(self, name: str) -> Any:
        return self._functions.get(name)

    def family(self, graph: Any) -> Iterator[Any]:
        """It, and the graphs of all the functions that it calls."""
        yield graph
        yield from filter(None, map(self._functions.get, getattr(graph, "_functions", ())))

    def operation(self, graph: Any, name: str) -> Any:
        for candidate in dict.fromkeys((original_name(name), name)):
            for member in self.family(graph):
                try:
                    return member.get_operation_by_name(candidate)
                except (KeyError, ValueError, TypeError):
                    continue
        return None

    def trains(self, graph: Any) -> bool:
        if graph not in self._trains:
            operations = (op for member in self.family(graph) for op in member.get_operations())
            self._trains[graph] = any(map(is_training, reversed(list(operations))))
        return self._trains[graph]


def is_training(operation: Any) -> bool:
    return bool(is_gradient(operation.name) or operation.type.startswith(_UPDATES))


def is_gradient(name: str) -> bool:
    return bool(_GRADIENT.search(name))


@lru_cache(maxsize=16)
def original_name(name: str) -> str:
    return _ADDED_AFTER.sub("", _ADDED_BEFORE.sub("", name, count=1))


def layer_of(name: str) -> str:
    """The scopes that a node lies in, which layers name after themselves."""
    name = _GRADIENT.split(original_name(name))[-1]
    scopes = name.split("/")[:-1]
    return "/".join(itertools.takewhile(lambda scope: not scope.endswith("_grad"), scopes))


_traces: dict[str, Trace] = {}


def trace_of(operation: Any) -> Trace:
    """Most operations share theirs with others. Its text is far quicker to get than its frames."""
    frames = getattr(operation, "_traceback", None) or operation.traceback or ()
    text = repr(frames) if type(frames).__name__ == "StackTrace" else ""
    trace = _traces.get(text)
    if trace is None:
        trace = tuple((frame.filename, frame.lineno, frame.name) for frame in frames)[::-1]
        if text and all(file in text and str(line) in text for file, line, _ in trace):
            _traces[text] = trace
    return trace
