"""Remembers all that a module's call depended on, so that it can be made again and leave no trace.

PyTorch's checkpoint restores autocast. This adds buffers, attributes, caches among the arguments,
random numbers, and the settings that choose kernels.
"""

from __future__ import annotations

import copy
import sys
from contextlib import contextmanager
from typing import Any, Callable, Iterator

import torch

from ...surroundings import is_generator
from ..calls import Arguments, Keywords
from ..card import CardAccess
from .draws import Draws
from .repeatable import PYTORCHS_OWN, Conditions, UnrepeatableError
from .switches import read_switches, set_switches

LARGEST_COPIED = 1 << 16  # elements of a buffer; a larger one must not change
_DEEPEST = 6


class _Input:
    def __init__(self, index: int) -> None:
        self.index = index


def rebuilt(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of the structure, with `change` applied to each tensor."""
    try:
        return _rebuilt(value, change, 0)
    except Exception as error:  # a script's own class may refuse a copy in any way
        raise UnrepeatableError from error


def _rebuilt(value: Any, change: Callable[[Any], Any], depth: int) -> Any:
    if isinstance(value, (torch.Tensor, _Input)):
        return change(value)
    if depth > _DEEPEST or is_generator(value):
        raise UnrepeatableError
    if isinstance(value, (list, tuple)) and type(value) is not torch.Size:
        items = [_rebuilt(item, change, depth + 1) for item in value]
        return getattr(type(value), "_make", type(value))(items)
    is_record = hasattr(value, "__dict__") and not callable(value) and type(value) is not type(sys)
    if not (is_record or isinstance(value, (dict, set))):
        return value
    twin = copy.copy(value)
    if twin is not value and is_record:
        vars(twin).update({k: _rebuilt(item, change, depth + 1) for k, item in vars(value).items()})
    if isinstance(value, dict):
        for key, item in value.items():
            twin[key] = _rebuilt(item, change, depth + 1)
    return twin


def own_tensors(module: Any) -> list[Any]:
    """Its buffers, and those that it holds as plain attributes."""
    values = *module._buffers.values(), *vars(module).values()
    return [value for value in values if isinstance(value, torch.Tensor)]


def is_copied(tensor: Any) -> bool:
    return bool(tensor.numel() <= LARGEST_COPIED and not tensor.requires_grad)


def _state_copy(state: dict[str, Any]) -> dict[str, Any]:
    def copied(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.clone() if is_copied(value) else value
        return value.copy() if type(value) in (list, dict, set) else value

    twin = {name: v if name in PYTORCHS_OWN else copied(v) for name, v in state.items()}
    twin["_parameters"] = state["_parameters"].copy()
    twin["_buffers"] = {name: copied(buffer) for name, buffer in state["_buffers"].items()}
    return twin


class SecondCall:
    def __init__(
        self, card: CardAccess, module: Any, arguments: Arguments, keywords: Keywords
    ) -> None:
        self._card, self._conditions = card, Conditions(card, module, arguments, keywords)
        self.modules = self._conditions.modules
        self.call_again = self._conditions.surroundings.call_again
        self.inputs: list[Any] = []
        places: dict[int, _Input] = {}

        def place_of(tensor: Any) -> _Input:
            if id(tensor) not in places:  # attention asks whether its query is its key
                places[id(tensor)] = _Input(len(self.inputs))
                self.inputs.append(tensor)
            return places[id(tensor)]

        self._arguments = rebuilt((arguments, keywords), place_of)
        if any(tensor.is_inference() for tensor in self.inputs):
            raise UnrepeatableError
        self._versions = [tensor._version for tensor in self.inputs]
        self._states: list[tuple[Any, dict[str, Any]]] = []
        self._shared: list[tuple[Any, int, bool]] = []
        self._remember(list(self.modules.values()))
        self._switches, self.draws, self._is_spoiled = read_switches(), Draws(), False

    def _remember(self, modules: list[Any]) -> None:
        shared = [t for each in modules for t in own_tensors(each) if not is_copied(t)]
        shared += [t for each in modules for t in each._parameters.values() if t is not None]
        if any(tensor.is_inference() for tensor in shared):
            raise UnrepeatableError
        self._states += [(each, _state_copy(vars(each))) for each in modules]
        self._shared += [(tensor, tensor._version, tensor.requires_grad) for tensor in shared]

    def include(self, module: Any) -> None:
        """One that is about to be called. It need not be a part of the first."""
        if id(module) not in self.modules:
            try:
                self._remember(self._conditions.add(module))
            except UnrepeatableError:
                self._is_spoiled = True

    def finish(self) -> bool:
        """Whether the call, now made, can be repeated. The inputs are the checkpoint's to keep."""
        inputs, self.inputs = self.inputs, []
        is_same = [tensor._version for tensor in inputs] == self._versions and not self._is_spoiled
        return is_same and self.draws.finish() and self._conditions.held() and self.is_intact()

    def is_intact(self) -> bool:
        return all(tensor._version == version for tensor, version, _ in self._shared)

    @contextmanager
    def as_it_was(self, inputs: Arguments) -> Iterator[tuple[Arguments, Keywords]]:
        if not (self.is_intact() and self._conditions.surroundings.are_as_they_were()):
            self._card.refuse(
                "recompute",
                "a module's weights, or variables that it reads, were changed between its forward "
                "and backward passes",
            )
        states = [(module, dict(vars(module))) for module, _ in self._states]
        flags = [(tensor, tensor.requires_grad) for tensor, _, _ in self._shared]
        switches = read_switches()
        try:
            self._restore(
                [(module, _state_copy(state)) for module, state in self._states],
                [(tensor, flag) for tensor, _, flag in self._shared],
                self._switches,
            )
            with self.draws.rewound():
                yield rebuilt(self._arguments, lambda place: inputs[place.index])
        finally:
            self._restore(states, flags, switches)

    def _restore(self, states: list[Any], flags: list[Any], switches: list[Any]) -> None:
        for module, state in states:
            own = vars(module)
            own.update(state)  # never empty, since another thread may look
            for name in own.keys() - state.keys():
                del own[name]
        for tensor, flag in flags:
            if tensor.requires_grad != flag:
                tensor.requires_grad_(flag)
        if not set_switches(switches):
            self._card.refuse("recompute", "the precision of its forward pass cannot be set again")
