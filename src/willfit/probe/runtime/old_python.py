"""What the probe misses in Python 3.7, the last that TensorFlow 1 runs on."""

from __future__ import annotations

import ast
import functools
from typing import TYPE_CHECKING, Any

__all__ = ["Modernize", "cached_property"]

_LITERALS = {"Num": "n", "Str": "s", "Bytes": "s", "NameConstant": "value"}


class Modernize(ast.NodeTransformer):
    """Gives a tree constants and end positions. A node is taken to fill its last line."""

    def visit(self, node: Any) -> Any:
        field = _LITERALS.get(type(node).__name__)
        if field:
            node = ast.copy_location(ast.Constant(getattr(node, field)), node)
        node = self.generic_visit(node)
        parts = [getattr(part, "end_lineno", 0) for part in ast.iter_child_nodes(node)]
        node.end_lineno, node.end_col_offset = max([getattr(node, "lineno", 0), *parts]), None
        return node


class _CachedProperty:
    def __init__(self, compute: Any) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


if TYPE_CHECKING:
    from functools import cached_property
else:
    cached_property = getattr(functools, "cached_property", _CachedProperty)
