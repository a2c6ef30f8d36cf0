"""Stands around every call of a module, and names it. No module is changed, so pickles are not."""

from __future__ import annotations

import functools
import threading
import weakref
from typing import Any, Callable, Dict, Tuple

import torch

Arguments = Tuple[Any, ...]
Keywords = Dict[str, Any]
Forward = Callable[..., Any]
# Is given the module's name, the original call, the module, and its arguments.
Around = Callable[[str, Forward, Any, Arguments, Keywords], Any]


class _Nesting(threading.local):
    root: Any = None


def around_modules(around: Around) -> None:
    """A name is the class of the outermost module that is being called, and the path from there."""
    original, place = torch.nn.Module._call_impl, _Nesting()
    known: dict[int, tuple[Any, dict[int, tuple[Any, str]]]] = {}

    def learn(root: Any) -> dict[int, tuple[Any, str]]:
        key, modules = id(root), torch.nn.Module.named_modules(root, prefix=type(root).__name__)
        names = {id(module): (weakref.ref(module), name) for name, module in modules}
        known[key] = weakref.ref(root, lambda _: known.pop(key, None)), names
        return names

    def name_of(module: Any) -> str:
        names = known[id(place.root)][1] if id(place.root) in known else learn(place.root)
        reference, name = names.get(id(module), (lambda: None, ""))
        return name if reference() is module else type(module).__name__

    @functools.wraps(original)
    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():
            return original(self, *arguments, **keywords)
        outer = place.root
        place.root = self if outer is None else outer
        try:
            return around(name_of(self), original, self, arguments, keywords)
        finally:
            place.root = outer

    torch.nn.Module._call_impl = call
