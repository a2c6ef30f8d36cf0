"""Takes what autograd saves for backward, so that it can be dropped or moved under pressure."""

from __future__ import annotations

import threading
from typing import Any, Callable

import torch

from ...runtime.hide_from_compiler import hide_from_compiler
from ...runtime.patching import wrap
from .card import CardAccess

_native: Any = torch._C._autograd
# From PyTorch 2.7.
top_hooks: Any = getattr(_native, "_top_saved_tensors_default_hooks", None)


class Saved:
    """Under hooks, PyTorch no longer looks for changes in place. So this does."""

    __slots__ = ("_version", "tensor")

    def __init__(self, tensor: Any) -> None:
        is_weight = isinstance(tensor, torch.nn.Parameter)
        self.tensor = tensor if is_weight else tensor.detach()
        self._version = tensor._version

    def unpack(self) -> Any:
        if self.tensor._version != self._version:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                f"inplace operation: {self.tensor.dtype} {list(self.tensor.shape)} is at version "
                f"{self.tensor._version}; expected version {self._version} instead."
            )
        return self.tensor.detach()


def unpack(saved: Any) -> Any:
    return saved.unpack()


class Saving:
    """A step that stays below `above_bytes` keeps everything, and so costs nothing."""

    def __init__(self, card: CardAccess, above_bytes: int) -> None:
        self._card, self._above_bytes = card, above_bytes
        self.keep: Callable[[Any], Any] = Saved
        self.reliefs: list[Callable[[], bool]] = []  # cheapest first; each says if it freed any
        self._pack = self.pack
        self._is_lifted = False

    def start(self) -> None:
        """For this thread, and for the backward passes that it starts."""
        for function in self.pack, unpack:
            hide_from_compiler(function)
        _native._push_saved_tensors_default_hooks(self._pack, unpack)
        self._thread = threading.get_ident()
        wrap(_native, "_saved_tensors_hooks_disable", self._step_aside)
        wrap(_native, "_saved_tensors_hooks_enable", self._come_back)

    def _step_aside(self, disable: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        """torch.func refuses to work under any hooks."""
        # Where the hooks cannot be seen, any above ours would have it refuse all the same.
        has_ours = threading.get_ident() == self._thread and not self._is_lifted
        if self.is_innermost() if top_hooks else has_ours:
            _native._pop_saved_tensors_default_hooks()
            self._is_lifted = True
        disable(*arguments, **keywords)

    def _come_back(self, enable: Callable[[], None]) -> None:
        enable()
        if self._is_lifted:
            _native._push_saved_tensors_default_hooks(self._pack, unpack)
            self._is_lifted = False

    def is_innermost(self) -> bool:
        """Not within a checkpoint, or under the script's own hooks."""
        hooks = top_hooks and top_hooks(False)
        return bool(hooks) and hooks[0] is self._pack

    def pack(self, tensor: Any) -> Any:
        saved = self.keep(tensor)
        self.relieve(tensor)
        return saved

    def relieve(self, newest: Any) -> None:
        if self._card.is_home_of(newest) and self._card.may_move():
            for relief in self.reliefs:
                while self._card.is_above(self._above_bytes) and relief():
                    pass
