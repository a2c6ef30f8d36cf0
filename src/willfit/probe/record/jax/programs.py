"""What a traced JAX program does: whether it trains, and what each input and result is."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any, Iterator

from ....protocol.kinds import MaybePhase

_BACKWARD, _FORWARD = "transpose(", "jvp("
_NAMED_AS_WEIGHTS = re.compile(r"param|weight|variable|model|state", re.IGNORECASE)
_TRANSFORMS = re.compile(r"\b(?:p?jit|jvp|transpose|vmap|checkpoint|remat\w*)\(|\)")
_NOT_LAYERS = {"while", "body", "cond", "scan", "closed_call", "checkpoint", "rematted_computation"}


class Program:
    def __init__(self, jaxpr: Any) -> None:
        self.trains = any(_BACKWARD in _names(each) for each in _all_equations(jaxpr))
        self.input_kinds = [""] * len(jaxpr.invars)
        self.result_kinds = [""] * len(jaxpr.outvars)
        names = getattr(jaxpr.debug_info, "arg_names", None) or ()
        for index, name in enumerate(names[: len(jaxpr.invars)]):
            if _NAMED_AS_WEIGHTS.search(str(name)):
                self.input_kinds[index] = "weights"
        if self.trains:
            self._match_state(jaxpr)

    def _match_state(self, jaxpr: Any) -> None:
        """State comes back in the shape that it went in. The model reads its weights; only the
        update reads the optimizer's."""
        read = _read_by_model(jaxpr)
        gradients = {
            id(v) for each in jaxpr.eqns if _BACKWARD in _names(each) for v in each.outvars
        }
        waiting: dict[object, list[int]] = defaultdict(list)
        for index, variable in enumerate(jaxpr.invars):
            waiting[variable.aval.shape, variable.aval.dtype].append(index)
        for place, result in enumerate(jaxpr.outvars):
            alike = waiting[result.aval.shape, result.aval.dtype]
            if alike and result.aval.shape:
                index = alike.pop(0)
                kind = self.input_kinds[index] = "weights" if index in read else "optimizer"
                self.result_kinds[place] = "gradients" if id(result) in gradients else kind


def phase_of(name: str) -> MaybePhase:
    """From an operation's name stack. Empty outside any gradient's function."""
    return "backward" if _BACKWARD in name else "forward" if _FORWARD in name else ""


def layer_of(name: str) -> str:
    scopes = [scope for scope in name.split("/")[:-1] if not re.match(r"(\w+\()*p?jit\(", scope)]
    scopes = [_TRANSFORMS.sub("", scope) for scope in scopes]
    return "/".join(scope for scope in scopes if scope and scope not in _NOT_LAYERS)


def _names(equation: Any) -> str:
    return str(equation.source_info.name_stack)


def _inner(equation: Any) -> list[Any]:
    values = [each for v in equation.params.values() for each in (v if type(v) is tuple else [v])]
    return [getattr(value, "jaxpr", value) for value in values if hasattr(value, "eqns")]


def _all_equations(jaxpr: Any) -> Iterator[Any]:
    for equation in reversed(jaxpr.eqns):
        yield equation
        for inner in _inner(equation):
            yield from _all_equations(inner)


def _read_by_model(jaxpr: Any) -> set[int]:
    """The indices of those inputs that lead to the function whose gradient is taken."""
    leads: set[int] = set()
    for equation in reversed(jaxpr.eqns):
        used = equation.invars
        if not phase_of(_names(equation)) and leads.isdisjoint(map(id, equation.outvars)):
            inners = [each for each in _inner(equation) if len(each.invars) == len(used)]
            used = [used[index] for inner in inners for index in _read_by_model(inner)]
        leads.update(map(id, used))
    return {index for index, variable in enumerate(jaxpr.invars) if id(variable) in leads}
