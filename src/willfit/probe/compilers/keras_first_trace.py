"""Leaves the optimizer's arithmetic out of a trace that TensorFlow is going to throw away.

A function that makes variables, as a first training step does, is traced twice. The first graph is
never run, and the update of each weight can be half of it.
"""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

from ...protocol.records.places import Noted
from ..runtime.patching import wrap
from ..runtime.session import Session


class _FirstTrace(NamedTuple):
    function: Any
    outer_graph: Any
    initializers: list[
        tuple[Any, Any]
    ]  # of its variables that have no value yet; Keras leaves none


class FirstTraces(threading.local):
    def __init__(self, session: Session, functions: Any) -> None:
        self._session, self._functions = session, functions
        self._running: list[_FirstTrace] = []

    def attach(self, optimizers: Any) -> None:
        wrap(self._functions.Function, "_initialize", self._trace)
        wrap(self._functions.Function, "_initialize_uninitialized_variables", self._initialize)
        wrap(optimizers.TFOptimizer, "_backend_update_step", self._update)

    def _trace(
        self, original: Any, function: Any, *arguments: Any, add_initializers_to: Any = None
    ) -> None:
        graph = self._functions.ops.get_default_graph()
        self._running.append(_FirstTrace(function, graph, add_initializers_to))
        try:
            original(function, *arguments, add_initializers_to=add_initializers_to)
        finally:
            self._running.pop()

    def _update(self, original: Any, optimizer: Any, *arguments: Any, **keywords: Any) -> Any:
        # The script's own optimizer may make variables as it goes.
        is_keras = type(optimizer).__module__.startswith("keras.src.optimizers.")
        if not (is_keras and self._running and self._is_thrown_away(self._running[-1])):
            return original(optimizer, *arguments, **keywords)
        self._running[-1].function._willfit_is_cut = True
        return None

    def _is_thrown_away(self, trace: _FirstTrace) -> bool:
        """It is run after all if a variable's initial value cannot be lifted out of it."""
        graph = self._functions.ops.get_default_graph()
        is_its_own = getattr(graph, "outer_graph", None) is trace.outer_graph
        return is_its_own and bool(trace.function._created_variables) and trace.initializers == []

    def _initialize(self, original: Any, function: Any, initializers: Any) -> Any:
        try:
            return original(function, initializers)
        except self._functions.lift_to_graph.UnliftableError:
            if getattr(function, "_willfit_is_cut", False):
                detail = "A variable that was made after the update follows from the arguments."
                self._session.write(Noted("probe-error", detail=detail))
            raise
