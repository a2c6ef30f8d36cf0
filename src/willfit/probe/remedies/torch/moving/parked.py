"""Optimizer state on the host, as a script meets it that takes it to be on the card.

It may be described and copied. Arithmetic would be the CPU's, which rounds otherwise.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ..card import CardAccess
from .weight_uses import only_describes

_COPIES = """
    __reduce_ex__ __repr__ _typed_storage clone contiguous copy_ cpu cuda data_ptr detach empty_like
    storage to untyped_storage zero_
"""
_EXACT = frozenset(_COPIES.split())


def parked_class(card: CardAccess) -> type:
    class Tensor(torch.Tensor):  # type: ignore[misc]
        @classmethod
        def __torch_function__(
            cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None
        ) -> Any:
            name, keywords = getattr(function, "__name__", ""), keywords or {}
            with torch._C.DisableTorchFunctionSubclass():
                if only_describes(function):
                    return function(*arguments, **keywords)
                if name not in _EXACT:
                    card.warn("optimizer_host_bytes", f"it calls `{name}` on its optimizer's state")
                # So that a pickle is of a plain tensor.
                plain, keywords = tree_map_only(cls, torch.Tensor.detach, (arguments, keywords))
                result = function(*plain, **keywords)
            if name in ("clone", "detach"):
                result.__class__ = cls
            if not plain or result is not plain[0]:
                return result
            # From the card, that would have been a copy, which later steps leave alone.
            return result.clone() if _asks_for_host(name, plain[1:], keywords) else arguments[0]

        def __deepcopy__(self, memo: dict[int, Any]) -> Any:
            return self.clone()

    return Tensor


def _asks_for_host(name: str, arguments: Any, keywords: dict[str, Any]) -> bool:
    places = (str, torch.device, torch.Tensor)
    is_placed = any(isinstance(each, places) for each in (*arguments, *keywords.values()))
    return name == "cpu" or (name == "to" and is_placed)
