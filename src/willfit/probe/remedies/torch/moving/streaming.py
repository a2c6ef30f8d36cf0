"""For inference: keeps weights on the host, and brings each to the card for the call that uses it.

A streamed weight still says that it is on the card, and any of PyTorch's functions fetches it,
whichever module calls it. After a use that cannot be followed, it stays on the card for good.
"""

from __future__ import annotations

import weakref
from typing import Any, Callable

import torch
from torch.utils._pytree import tree_leaves

from ....runtime.patching import wrap
from ...refusal import advice
from ..card import CardAccess
from . import weight_uses
from .host_copies import HostCopy, movable_storage

_plain = torch._C.DisableTorchFunctionSubclass
_bar: Any = getattr(torch._C, "_set_storage_data_ptr_access_error_msg", None)
_unbar: Any = getattr(torch._C, "_clear_storage_data_ptr_access_error_msg", None)
_BYPASSED = advice("stream_above_bytes", "native code has read a weight that is on the host")


class _Weight(HostCopy):
    """Native code that reads it while it is away gets an error, where PyTorch allows for that."""

    kind = "weights"

    def __init__(self, card: CardAccess, storage: Any, weight: Any) -> None:
        super().__init__(card, storage)
        self.owner = weakref.ref(weight)
        self.following: Any = lambda: None

    def release(self) -> None:
        super().release()
        if _unbar:
            _bar(self._storage._cdata, _BYPASSED)

    def fetch(self) -> None:
        if _unbar and self.is_away:
            _unbar(self._storage._cdata)
        super().fetch()

    def wait(self) -> None:
        """The event is kept, for `settle`."""
        if self._event is not None:
            self._card.await_copy(self._event)

    def is_under(self, weight: Any) -> bool:
        return bool(weight.untyped_storage()._cdata == self._storage._cdata)


class _Streaming:
    def __init__(self, card: CardAccess, above_bytes: int, ahead_bytes: int) -> None:
        self._card, self._above_bytes, self._ahead_bytes = card, above_bytes, ahead_bytes
        self._copies: dict[int, _Weight] = {}
        self._present: Any = weakref.WeakValueDictionary()
        self._latest: Any = lambda: None
        self._has_ended = False
        self.kind = _streamed_class(self, card)

    def adopt(self, weight: Any) -> None:
        """Not one that native code holds, as TorchScript and autograd do."""
        if type(weight) is not torch.nn.Parameter or weight.dim() < 2 or weight._use_count() > 1:
            return
        storage = movable_storage(self._card, weight)
        if storage is None or self._has_ended or not self._card.may_move():
            return
        with self._card.lock:
            self._sweep()
            if self._card.is_above(self._above_bytes):
                key = id(weight)
                self._present[key] = self._copies[key] = _Weight(self._card, storage, weight)
                weakref.finalize(weight, self._copies.pop, key, None)
                weight.__class__ = self.kind
                self._sweep()

    def give_back(self, values: Any) -> None:
        with self._card.lock:
            for weight in self._among(values):
                copy = self._copies[id(weight)]
                with self._card.on_default_stream():
                    copy.fetch()
                copy.settle()
                del self._copies[id(weight)]
                self._present.pop(id(weight), None)
                weight.__class__ = torch.nn.Parameter

    def end(self) -> None:
        self._has_ended = True
        self.give_back([copy.owner() for copy in list(self._copies.values())])

    def _among(self, values: Any) -> list[Any]:
        return list({id(v): v for v in tree_leaves(values) if id(v) in self._copies}.values())

    def _sweep(self, spared: Any = ()) -> None:
        """One that has a view, such as its transpose, stays until the view has gone."""
        for key, copy in list(self._present.items()):
            if copy not in spared and copy.is_held_only_by(1):
                copy.send()
                copy.release()
                del self._present[key]

    def call(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if not self._card.may_move() or torch._C._get_tracing_state():
            self.give_back((arguments, keywords))
        weights = self._among((arguments, keywords))
        copies = [self._copies[id(weight)] for weight in weights]
        if copies:
            self._fetch(copies)
        for copy in () if weight_uses.only_reads(function, keywords) else copies:
            copy.forget_copy()
        result = function(*arguments, **keywords)
        for weight, copy in zip(weights, copies):
            is_saved = weight._use_count() > 1 and torch.is_grad_enabled()  # for backward
            if is_saved or not copy.is_under(weight) or weight_uses.may_hold_address(result):
                self.give_back(weight)
            elif not copy.is_held_only_by(1):
                copy.forget_copy()  # the view may be written to, with no version to show it
                copy.settle()  # or read on any stream
                self._card.note_lent_weight()
        return result

    def _fetch(self, copies: list[_Weight]) -> None:
        """With the weight that came next last time, whose copy then overlaps this work."""
        latest = self._latest()
        if latest is not None and latest not in copies:
            latest.following = weakref.ref(copies[0])
        following: Any = copies[-1].following()
        is_next = following is not None and id(following.owner()) in self._copies
        ahead = [following] if is_next and following.size <= self._ahead_bytes else []
        self._sweep(spared=copies + ahead)
        for copy in copies + ahead:
            copy.fetch()
            self._present[id(copy.owner())] = copy
        for copy in copies:
            copy.wait()
            self._latest = weakref.ref(copy)


def _streamed_class(streaming: _Streaming, card: CardAccess) -> type:
    class Parameter(torch.nn.Parameter):  # type: ignore[misc]
        @classmethod
        def __torch_function__(
            cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None
        ) -> Any:
            keywords = keywords or {}
            with _plain():
                if weight_uses.only_describes(function):
                    return function(*arguments, **keywords)
                is_ours = all(issubclass(cls, kind) for kind in types)
                if is_ours and not weight_uses.runs_backward(function):
                    with card.lock:  # or another thread could free a weight before its kernel
                        return streaming.call(function, arguments, keywords)
                streaming.give_back((arguments, keywords))
            return function(*arguments, **keywords)  # another subclass must have its say

        def __deepcopy__(self, memo: dict[int, Any]) -> Any:
            if id(self) not in memo:
                with torch.no_grad():
                    memo[id(self)] = torch.nn.Parameter(self.clone(), self.requires_grad)
                streaming.adopt(memo[id(self)])
            return memo[id(self)]

    return Parameter


def stream_weights(card: CardAccess, above_bytes: int, ahead_bytes: int) -> None:
    """Those that arrive on the card once it holds `above_bytes`."""
    streaming = _Streaming(card, above_bytes, ahead_bytes)

    def places(module: Any) -> dict[str, int]:
        own = module._parameters.items()
        return {name: each.untyped_storage()._cdata for name, each in own if card.holds(each)}

    def arriving(original: Callable[..., Any], module: Any, *rest: Any, **more: Any) -> Any:
        """The address of one that was there before may be in use."""
        before = places(module)
        result = original(module, *rest, **more)
        if not isinstance(module, torch.nn.RNNBase):  # cuDNN wants its weights in one block
            for name, place in places(module).items():
                if before.get(name) != place:
                    streaming.adopt(module._parameters[name])
        return result

    wrap(torch.nn.Module, "_apply", arriving)
    wrap(torch.nn.Module, "register_parameter", arriving)
    weight_uses.keep_fast_paths(streaming.kind)
    weight_uses.before_native_use(streaming.give_back, streaming.end)
