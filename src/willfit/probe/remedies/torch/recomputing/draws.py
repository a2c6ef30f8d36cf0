"""Rewinds the shared generators of random numbers for a second call, and then puts them back."""

from __future__ import annotations

import random
import sys
import threading
from contextlib import contextmanager
from typing import Any, Callable, Iterator, NamedTuple

import torch


class _Generator(NamedTuple):
    get: Callable[[], Any]
    put: Callable[[Any], Any]
    is_same: Callable[[Any, Any], bool]


def _host_sources() -> list[_Generator]:
    numpy: Any = sys.modules.get("numpy.random")
    sources = [
        _Generator(random.getstate, random.setstate, tuple.__eq__),
        _Generator(torch.get_rng_state, torch.set_rng_state, torch.equal),
    ]
    return sources + (
        [_Generator(numpy.get_state, numpy.set_state, _is_same_array)] if numpy else []
    )


def _is_same_array(before: Any, after: Any) -> bool:
    """Any but NumPy's usual generator has a dictionary, and counts as moved."""
    return type(before) is tuple and before[2:] == after[2:] and before[1][0] == after[1][0]


def _is_alone() -> bool:
    return threading.active_count() == 1


def _positions() -> list[tuple[int, int]]:
    return [(each.initial_seed(), each.get_offset()) for each in torch.cuda.default_generators]


class Draws:
    def __init__(self) -> None:
        self._host = [(source, source.get()) for source in _host_sources()]
        self._moved: list[tuple[_Generator, Any]] = []
        self._cards = [(each, each.clone_state()) for each in torch.cuda.default_generators]
        self._start = self._last_save = self._end = self._reached = _positions()

    def note_save(self) -> None:
        """A second call stops at the last of these."""
        self._last_save = _positions()

    def finish(self) -> bool:
        """Whether they can be repeated. Which thread drew on the host cannot be told."""
        self._end = _positions()
        self._moved = [(it, state) for it, state in self._host if not it.is_same(state, it.get())]
        is_reseeded = [seed for seed, _ in self._start] != [seed for seed, _ in self._end]
        return not is_reseeded and (not self._moved or _is_alone())

    @contextmanager
    def rewound(self) -> Iterator[None]:
        """A card's generator is lent another state. Setting its own, as PyTorch's checkpoint does,
        would make cuDNN seed the dropout of every RNN anew."""
        sources = self._host if _is_alone() else self._moved
        host = [(source, source.get()) for source, _ in sources]
        cards = [(each, each.graphsafe_get_state()) for each, _ in self._cards]
        try:
            _put(sources, [(each, state.clone_state()) for each, state in self._cards])
            yield
        finally:
            self._reached = _positions()
            _put(host, cards)

    def were_repeated(self) -> bool:
        """Not if another thread drew on the card during either call."""
        return self._reached in (self._start, self._last_save, self._end)


def _put(host: list[tuple[_Generator, Any]], cards: list[tuple[Any, Any]]) -> None:
    for source, state in host:
        source.put(state)
    for generator, state in cards:
        generator.graphsafe_set_state(state)
