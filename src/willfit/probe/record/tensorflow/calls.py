"""Stands around the ways in which a script has TensorFlow run a graph or take a gradient."""

from __future__ import annotations

import sys
import weakref
from typing import Any, Callable, Iterable

from ...runtime.patching import wrap
from ..bfc.recorder import run_model
from ..sites import frames_from
from .graphs import is_training
from .recorder import TensorFlowRecorder
from .release import Release


def watch_calls(
    release: Release, recorder: TensorFlowRecorder, on_training: Callable[[], None]
) -> None:
    is_eager = release.module("eager.context").executing_eagerly

    def run(graph: Any, trains: bool, original: Any, arguments: Any, keywords: Any) -> Any:
        if trains:
            on_training()
        return recorder.run(graph, trains, original, arguments, keywords)

    def call_function(original: Any, *arguments: Any, **keywords: Any) -> Any:
        """With its tracing, whose loops must never be skipped."""
        if is_eager():
            return run_model(original, arguments, keywords)
        return original(*arguments, **keywords)

    def call_graph(original: Any, *arguments: Any, **keywords: Any) -> Any:
        if not is_eager():
            return original(*arguments, **keywords)
        graph = arguments[0].graph
        arguments = (arguments[0], *(recorder.on_inputs(graph, each) for each in arguments[1:]))
        if "captured_inputs" in keywords:
            keywords["captured_inputs"] = recorder.on_inputs(graph, keywords["captured_inputs"])
        trains = bool(recorder.guarded(recorder.graphs.trains, graph))
        return run(graph, trains, original, arguments, keywords)

    def define(original: Any, name: Any, graph: Any, *arguments: Any, **keywords: Any) -> Any:
        recorder.graphs.add(name, graph)
        return original(name, graph, *arguments, **keywords)

    def take_gradient(original: Any, *arguments: Any, **keywords: Any) -> Any:
        if not is_eager():
            return original(*arguments, **keywords)
        on_training()
        if recorder.has_card:
            recorder.steps.called(recorder.site_of(frames_from(sys._getframe())), trains=True)
        return run_model(original, arguments, keywords)

    if release.is_old:
        wrap(release.module("eager.def_function").Function, "__call__", call_function)
        wrap(release.module("eager.function").ConcreteFunction, "_call_flat", call_graph)
        recorder.ask_tapes_with(release.module("eager.tape").could_possibly_record)
    else:
        inside = "eager.polymorphic_function."
        wrap(release.module(inside + "polymorphic_function").Function, "__call__", call_function)
        concrete = release.module(inside + "concrete_function").ConcreteFunction
        wrap(concrete, "_call_flat", call_graph)
        wrap(release.module(inside + "atomic_function"), "from_func_graph", define)
        recorder.ask_tapes_with(release.module("eager.record").could_possibly_record)
    wrap(release.module("eager.backprop").GradientTape, "gradient", take_gradient)
    _watch_sessions(release.module("client.session").BaseSession, run)


def _watch_sessions(sessions: Any, run: Callable[..., Any]) -> None:
    known: weakref.WeakKeyDictionary[Any, dict[frozenset[str], bool]] = weakref.WeakKeyDictionary()

    def trains(graph: Any, names: Iterable[str]) -> bool:
        wanted = frozenset(name.partition(":")[0] for name in names)
        answers = known.setdefault(graph, {})
        if wanted not in answers:
            answers[wanted] = _leads_to_training(map(graph.get_operation_by_name, wanted))
        return answers[wanted]

    def run_session(original: Any, *arguments: Any) -> Any:
        session, _, targets, fetches = arguments[:4]
        learns = trains(session.graph, (each.name for each in [*targets, *fetches]))
        return run(session.graph, learns, original, arguments, {})

    def make_callable(original: Any, self: Any, session: Any, options: Any) -> None:
        original(self, session, options)
        self._willfit_trains = trains(session.graph, [*options.fetch, *options.target])

    def run_callable(original: Any, *arguments: Any, **keywords: Any) -> Any:
        self = arguments[0]
        return run(self._session.graph, self._willfit_trains, original, arguments, keywords)

    wrap(sessions, "_do_run", run_session)
    wrap(sessions._Callable, "__init__", make_callable)
    wrap(sessions._Callable, "__call__", run_callable)


def _leads_to_training(operations: Iterable[Any]) -> bool:
    pending = list(operations)
    seen = set(pending)
    while pending:
        operation = pending.pop()
        if is_training(operation):
            return True
        earlier = {*operation.control_inputs, *(tensor.op for tensor in operation.inputs)} - seen
        seen |= earlier
        pending += earlier
    return False
