"""Tells which calls of a module are alike, and remembers what the real ones gave."""

from __future__ import annotations

from typing import Any, Hashable, NamedTuple

import torch

from ...values.torch.contents import Contents
from ..gauges import Gauges
from .remembered import RememberedResult, UnknownCallError, describe

_MOST_RESULTS = 20_000


class Footprint(NamedTuple):
    """`size` and `blocks` grow by what a call leaves on the card. The rest must not change."""

    size: int
    blocks: int
    rest: Hashable


class CallMemory:
    def __init__(self, gauges: Gauges, contents: Contents) -> None:
        self._gauges, self._contents = gauges, contents
        self.results: dict[Hashable, RememberedResult] = {}  # by signature
        self._spoiled: set[int] = set()  # modules, by identity
        self._attributes = 0  # a hash of those that have been set on any module

    def spoil(self, module: Any) -> None:
        self._spoiled.add(id(module))

    def note_attribute(self, module: Any, name: str, value: Any) -> bool:
        """Before it is set. Returns whether that changes it."""
        old, new = (_identity(each) for each in (vars(module).get(name), value))
        if old != new:
            self._attributes ^= hash((id(module), name, old)) ^ hash((id(module), name, new))
        return old != new

    def signature(self, module: Any, weights: list[Any], inputs: Any) -> Hashable:
        """None if the call cannot be remembered."""
        if id(module) in self._spoiled or not weights:
            return None
        try:
            given = describe(inputs)
        except UnknownCallError:
            return None
        modes = torch.is_grad_enabled(), torch.is_autocast_enabled(), self._attributes
        trained = hash(tuple([weight.requires_grad for weight in weights]))
        return id(module), modes, torch.get_autocast_dtype("cuda"), trained, given

    def footprint(self, module: Any) -> Footprint:
        held = [
            v for each in module.modules() for v in vars(each).values() if type(v) in (list, dict)
        ]
        rest = self._contents.reads, self._contents.selections, sum(map(len, held))
        return Footprint(self._gauges.allocated.value, self._gauges.blocks.value, rest)

    def learn(
        self, module: Any, key: Hashable, before: Footprint, inputs: Any, result: Any, requests: int
    ) -> None:
        """`requests` is a hash of those that the call made."""
        earlier, after = self.results.get(key), self.footprint(module)
        size, blocks = after.size - before.size, after.blocks - before.blocks
        try:
            remembered = RememberedResult(module, result, inputs, size, blocks, requests)
        except UnknownCallError:
            return self.spoil(module)
        if after.rest != before.rest or (earlier and earlier.requests != requests):
            self.spoil(module)
        elif len(self.results) < _MOST_RESULTS and id(module) not in self._spoiled:
            self.results[key] = remembered

    def forget(self) -> None:
        """A module that is spoiled stays so."""
        self.results = {}


def _identity(value: Any) -> Hashable:
    return value if isinstance(value, (int, float, str, type(None))) else id(value)
