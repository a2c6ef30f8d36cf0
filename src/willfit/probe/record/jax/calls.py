"""Keeps JAX's calls of compiled programs in Python, where the recorder can see them."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import jax
from jax._src import core, pjit, stages
from jax._src.interpreters import pxla

from ...runtime.callers import package_of
from ...runtime.patching import wrap
from ..bfc.recorder import run_model
from .recorder import JaxRecorder

_GENERAL_PACKAGES = ("jax", "optax", "chex")


def watch_calls(recorder: JaxRecorder) -> None:
    """Raises AttributeError if this release is unlike those that are known."""
    traced: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def as_model(original: Any, arguments: Any, keywords: Any) -> Any:
        if recorder.is_model_call or not core.trace_state_clean():
            return original(*arguments, **keywords)
        recorder.is_model_call = True
        try:
            return run_model(original, arguments, keywords)
        finally:
            recorder.is_model_call = False

    def call_jitted(original: Any, *arguments: Any, **keywords: Any) -> Any:
        function = next(each for each in arguments[:3] if callable(each))
        if _is_general(function):
            return original(*arguments, **keywords)
        return as_model(original, arguments, keywords)

    def compile_lowered(original: Any, *arguments: Any, **keywords: Any) -> Any:
        computation = original(*arguments, **keywords)
        jaxpr = keywords.get("jaxpr", arguments[1] if len(arguments) > 1 else None)
        traced[computation] = weakref.ref(jaxpr)
        return computation

    def remember_program(original: Any, computation: Any, *arguments: Any, **keywords: Any) -> Any:
        executable = original(computation, *arguments, **keywords)
        if computation in traced and traced[computation]() is not None:
            traced[executable.unsafe_call] = traced[computation]
        return executable

    def execute(original: Any, call: Any, *arguments: Any) -> Any:
        jaxpr = traced[call]() if call in traced else None
        if jaxpr is None or call.backend.platform == "cpu" or not recorder.is_on_scripts_thread:
            return original(call, *arguments)
        inputs = arguments[len(arguments) - len(jaxpr.in_avals) :]
        finish, results = recorder.guarded(recorder.begin, jaxpr, call.name, inputs), None
        try:
            results = jax.block_until_ready(original(call, *arguments))
            return results
        finally:
            if finish:
                recorder.guarded(finish, results)

    def differentiate(original: Any, *arguments: Any, **keywords: Any) -> Any:
        function = original(*arguments, **keywords)

        @functools.wraps(function)
        def take_gradient(*inputs: Any, **options: Any) -> Any:
            return recorder.differentiate(as_model, function, inputs, options)

        return take_gradient

    wrap(pjit, "_get_fastpath_data", lambda *_, **__: None)
    wrap(pxla.MeshExecutable, "create_cpp_call", lambda *_, **__: None)
    wrap(pjit, _first_of(pjit, "_run_python_pjit", "_python_pjit_helper"), call_jitted)
    wrap(stages.Compiled, "__call__", lambda call, *these, **those: as_model(call, these, those))
    wrap(pjit, "_resolve_and_lower", compile_lowered)
    wrap(pxla.MeshComputation, "compile", remember_program)
    wrap(pxla.ExecuteReplicated, "__call__", execute)
    wrap(jax._src.api, "value_and_grad", differentiate)
    jax.value_and_grad = jax._src.api.value_and_grad


def _first_of(module: Any, *names: str) -> str:
    return next((name for name in names if hasattr(module, name)), names[0])


def _is_general(function: Any) -> bool:
    """Most of jax.numpy is compiled too. A loop around that is not a loop around the model."""
    package = str(getattr(function, "__module__", None) or "").partition(".")[0]
    code = getattr(function, "__code__", None)
    return (package or (code and package_of(code.co_filename))) in _GENERAL_PACKAGES
