"""The modules and situations in which a second call is known to do what the first did."""

from __future__ import annotations

import threading
from typing import Any

import torch
from torch.nn.modules import module as modules
from torch.overrides import _get_current_function_mode_stack

from ...surroundings import Surroundings, is_generator
from ..calls import Arguments, Keywords
from ..card import CardAccess

PYTORCHS_OWN = frozenset(vars(torch.nn.Module()))


class UnrepeatableError(Exception):
    """The call depends on something that cannot be put back as it was."""


class Conditions:
    """Is made just before a call, and raises if that is already known to be unrepeatable."""

    def __init__(
        self, card: CardAccess, module: Any, arguments: Arguments, keywords: Keywords
    ) -> None:
        if not _is_plain_moment():
            raise UnrepeatableError
        self._card, self._stream_entries = card, _stream_entries(card)
        self.surroundings = Surroundings(lambda value: isinstance(value, torch.nn.Module))
        self.modules: dict[int, Any] = {}
        self.add(module)
        for value in filter(callable, (*arguments, *keywords.values())):
            self.surroundings.add(value)

    def add(self, root: Any) -> list[Any]:
        """Returns the modules that are new."""
        new = [each for each in root.modules() if id(each) not in self.modules]
        for module in new:
            if not _is_plain_module(module):
                raise UnrepeatableError
            self.modules[id(module)] = module
            self.surroundings.add_layer(module, "forward")
            for name in vars(module).keys() - PYTORCHS_OWN:
                for value in _beyond_a_copy(vars(module)[name]):
                    self.surroundings.add(value)
        return new

    def held(self) -> bool:
        """Through the call, which has just ended."""
        kept_to_stream = _stream_entries(self._card) == self._stream_entries
        return kept_to_stream and self.surroundings.are_untouched()


def _stream_entries(card: CardAccess) -> int:
    return card.side_streams.entries.get(threading.get_ident(), 0)


def _beyond_a_copy(value: Any) -> list[Any]:
    """A replay has its own copy of a module's lists, dictionaries and tensors."""
    items = value.values() if type(value) is dict else value if type(value) is list else [value]
    return [item for item in items if not isinstance(item, torch.Tensor)]


def _is_plain_moment() -> bool:
    """No mode or transform that would be gone in backward, and no hook on every module."""
    kinds = {type(mode).__name__ for mode in _get_current_function_mode_stack()}
    return not (
        kinds - {"DeviceContext"}
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or modules._global_forward_hooks
        or modules._global_forward_pre_hooks
    )


def _is_plain_module(module: Any) -> bool:
    """A hook would be called twice. TorchScript and the compiler change kernels between calls. A
    private generator would draw anew, and so would the one that cuDNN keeps for RNNs."""
    is_rnn = isinstance(module, torch.nn.RNNBase)
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or isinstance(module, torch.jit.ScriptModule)
        or module._compiled_call_impl
        or "_orig_mod" in module._modules
        or any(map(is_generator, vars(module).values()))
        or (is_rnn and module.training and module.dropout and module.num_layers > 1)
    )
