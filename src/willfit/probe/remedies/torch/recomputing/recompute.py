"""Recomputes chosen modules in backward, with PyTorch's checkpoint.

A checkpoint drops its tensors at once. Here they are kept beside it until memory is short, so a
step that has room computes nothing twice.
"""

from __future__ import annotations

import threading
import weakref
from contextlib import contextmanager, suppress
from typing import Any, Iterable, Iterator

import torch
from torch.utils.checkpoint import checkpoint

from ..calls import Arguments, Forward, Keywords
from ..card import CardAccess
from ..saving import Saved, Saving, top_hooks, unpack
from .repeatable import UnrepeatableError
from .second_call import SecondCall


class _Droppable:
    __slots__ = ("__weakref__", "_holder", "_region", "kept")

    def __init__(self, tensor: Any, region: _Region, holder: Any) -> None:
        self.kept: Any = Saved(tensor)
        self._region, self._holder = region, holder

    def unpack(self) -> Any:
        if self.kept is None:
            # A checkpoint hands each tensor over once, but a backward function may ask again.
            self.kept = self._region.recomputed(self._holder)
            self._holder = None
        return self.kept.unpack()


class _Region:
    """One call of a module. It lives as long as any tensor that the call saved."""

    def __init__(self, card: CardAccess, saving: Saving, replay: SecondCall) -> None:
        self._card, self._saving, self._replay = card, saving, replay
        self._saved: list[weakref.ref[_Droppable]] = []

    @contextmanager
    def keeping(self) -> Iterator[None]:
        to_holder, self._from_holder = top_hooks(False)  # the checkpoint's

        def pack(tensor: Any) -> _Droppable:
            saved = _Droppable(tensor, self, to_holder(tensor))
            self._saved.append(weakref.ref(saved))
            self._replay.draws.note_save()
            self._saving.relieve(tensor)
            return saved

        with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
            yield

    def drop(self) -> None:
        if self._replay.is_intact():
            self._card.await_side_streams("recompute")
            self._card.side_streams.hasty.add(self)
            for reference in self._saved:
                saved = reference()
                if saved is not None:
                    saved.kept = None

    def recomputed(self, holder: Any) -> Any:
        tensor = self._from_holder(holder)
        if not self._replay.draws.were_repeated():
            self._card.refuse("recompute", "a module drew other random numbers the second time")
        return self._saving.keep(tensor)


class Recomputation:
    def __init__(self, card: CardAccess, saving: Saving, names: Iterable[str]) -> None:
        self._card, self._saving, self._names = card, saving, frozenset(names)
        self._kept: Any = weakref.WeakValueDictionary()  # oldest first
        self._thread = threading.get_ident()
        self._elsewhere: set[int] = set()  # the modules that other threads have called
        self._under_way: list[SecondCall] = []

    def drop_oldest(self) -> bool:
        key = next(iter(self._kept), None)
        if key is not None:
            self._kept.pop(key).drop()
        return key is not None

    def call(
        self, name: str, forward: Forward, module: Any, arguments: Arguments, keywords: Keywords
    ) -> Any:
        if threading.get_ident() != self._thread and torch._C._current_graph_task_id() == -1:
            self._elsewhere.add(id(module))
            return forward(module, *arguments, **keywords)
        for outer in self._under_way:
            outer.include(module)
        is_wanted = name in self._names and torch.is_grad_enabled() and self._saving.is_innermost()
        replay = None
        if is_wanted and self._card.may_move():
            with suppress(UnrepeatableError):
                replay = SecondCall(self._card, module, arguments, keywords)
        # The checkpoint finds the card, whose autocast it must restore, by the inputs.
        is_on_card = replay and any(map(self._card.holds, replay.inputs)) and self._card.may_move()
        if not (replay and is_on_card and self._elsewhere.isdisjoint(replay.modules)):
            return forward(module, *arguments, **keywords)
        self._under_way.append(replay)
        try:
            return self._checkpoint(replay, forward, module, [(arguments, keywords)])
        finally:
            self._under_way.pop()

    def _require_one_thread(self, replay: SecondCall) -> None:
        """Another would find the module as it was in the past."""
        if not self._elsewhere.isdisjoint(replay.modules):
            self._card.refuse("recompute", "a second thread calls a module that is recomputed")

    def _checkpoint(
        self, replay: SecondCall, forward: Forward, module: Any, first: list[Any]
    ) -> Any:
        def run(*inputs: Any) -> Any:
            if first:  # the very objects that the script gave, which must not be kept
                arguments, keywords = first.pop()
                return forward(module, *arguments, **keywords)
            self._require_one_thread(replay)
            try:
                with replay.as_it_was(inputs) as (arguments, keywords):
                    return replay.call_again(forward, module, *arguments, **keywords)
            finally:
                self._require_one_thread(replay)

        region = _Region(self._card, self._saving, replay)
        contexts = [(region.keeping(), _Repeatedly(self._card.recomputing))]
        options = {"use_reentrant": False, "preserve_rng_state": False, "context_fn": contexts.pop}
        output = checkpoint(run, *replay.inputs, **options)
        inputs = replay.inputs
        if replay.finish():
            self._kept[id(region)] = region
            self._saving.relieve(next(filter(self._card.holds, inputs)))
        return output


class _Repeatedly:
    """A checkpoint enters one context for every backward pass through it."""

    def __init__(self, make: Any) -> None:
        self._make = make

    def __enter__(self) -> None:
        self._context = self._make()
        self._context.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._context.__exit__(None, None, None)
