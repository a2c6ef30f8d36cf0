"""Follows values through JAX's programs, and stands between the script and what it reads."""

from __future__ import annotations

import weakref
from typing import Any, Callable, Sequence

import numpy as np
from jax._src.array import ArrayImpl

from ...record.jax.recorder import JaxRecorder, address_of
from ...runtime.patching import wrap
from ..arrays.contents import Contents, MadeUp, Value
from ..arrays.reads import Reads
from .programs import Evaluation, is_followed, made_up


def attach(recorder: JaxRecorder) -> None:
    values = Values(recorder)
    recorder.follow_values, recorder.steps.on_skip = values.follow, values.skip
    reads, fetch = Reads(recorder.session), ArrayImpl._value.fget

    def as_array(array: Any) -> Any:
        value = values.first_of(array)
        if isinstance(value, MadeUp):
            return reads.array(value, fetch(array))
        # JAX keeps its copy, and a counter may have been moved on since.
        return fetch(array) if value is None or array.shape else value

    def as_truth(original: Any, array: Any) -> bool:
        value = values.first_of(array)
        if isinstance(value, MadeUp) and array.size == 1:
            return reads.truth(value)
        return bool(original(array))

    ArrayImpl._value = property(as_array)
    wrap(ArrayImpl, "__bool__", as_truth)


class Values:
    def __init__(self, recorder: JaxRecorder) -> None:
        self._recorder, self._contents = recorder, Contents(recorder.session)
        # The whole numbers that the last step gave back, and by how much it had raised each.
        self._counters: list[tuple[weakref.ref[Any], int]] = []
        self._before: dict[tuple[int, int], int] = {}
        self._rises: dict[tuple[int, int], int] = {}

    def of(self, array: Any, aval: Any) -> Value:
        address = address_of(array)
        if address:
            return self._contents.at(address, aval.dtype, aval.shape)
        return np.asarray(array, aval.dtype) if _is_on_host(array) else made_up(aval)

    def first_of(self, array: Any) -> Value | None:
        address = address_of(array)
        return self._contents.at(address, array.dtype, ()) if address else None

    def follow(self, jaxpr: Any, inputs: Sequence[Any]) -> Callable[[Sequence[Any]], None]:
        """Before the program runs, since it may reuse its inputs' blocks."""
        avals = jaxpr.in_avals
        evaluation = Evaluation(jaxpr, lambda index: self.of(inputs[index], avals[index]))
        values = [
            evaluation.result(index) if is_followed(aval) else None
            for index, aval in enumerate(jaxpr.out_avals)
        ]
        is_model = self._recorder.is_model_call

        def finish(results: Sequence[Any]) -> None:
            for array, value in zip(results, values):
                address = address_of(array)
                if address:
                    value = made_up(array) if value is None else value
                    self._contents.write(address, array.dtype, array.shape, value)
            if is_model:
                self._note_counters(id(jaxpr), results, values)

        return finish

    def _note_counters(self, program: int, results: Sequence[Any], values: list[Value]) -> None:
        self._counters = [counter for counter in self._counters if address_of(counter[0]())]
        for index, (array, value) in enumerate(zip(results, values)):
            if isinstance(value, np.ndarray) and not value.shape and value.dtype.kind in "iu":
                rise = int(value) - self._before.get((program, index), int(value))
                self._before[program, index], self._rises[program, index] = int(value), max(rise, 0)
                if rise > 0:
                    self._counters.append((weakref.ref(array), rise))

    def skip(self, steps: int) -> None:
        for reference, rise in self._counters:
            array: Any = reference()
            if address_of(array):
                later = np.asarray(self.of(array, array)) + rise * steps
                self._contents.write(address_of(array), array.dtype, (), np.asarray(later))
        self._before = {
            key: value + self._rises.get(key, 0) * steps for key, value in self._before.items()
        }


def _is_on_host(value: Any) -> bool:
    return not isinstance(value, ArrayImpl) or not value.is_deleted()
