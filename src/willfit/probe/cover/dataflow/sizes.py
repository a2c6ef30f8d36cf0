"""Values in the script's own code that may set a tensor's size."""

from __future__ import annotations

import ast
import itertools
from typing import Any, Callable

from ..data.items import samples_vary, shapes_in
from .callees import is_array, is_dataset
from .paths import MISSING, name_called, number
from .terms import COUNT, DATA, FILES, MADE_UP, OUTSIDE, Term, sources_of

SAMPLES = 12
_MOST_FIELDS = 64
_MOST_ENTRIES = 200_000
_WHOLE_NUMBERS = "int round ceil floor len min max next get pop item randint randrange integers"


class Size:
    """An argument of a library's function, or a bound of a slice."""

    def __init__(self, node: Any, term: Term, is_certain: bool, may_be_offset: bool = True) -> None:
        self.node, self.term, self.is_certain = node, term, is_certain
        self._may_be_offset = may_be_offset
        self.matters = True  # until it shows itself to be no whole number
        self._samples = 0
        self._values: list[Any] = []

    def sample(self, evaluate: Callable[[ast.AST], Any], results: dict[str, Any]) -> None:
        """`results` are what the script's functions last gave this statement."""
        value = evaluate(self.node)
        value = results.get(name_called(self.node), MISSING) if value is MISSING else value
        if value is MISSING:
            self.matters = _gives_whole_number(self.node, evaluate, results, self._samples < 3)
        else:
            self.matters = is_whole(value)
            self._values.append(str(value) if self.matters else None)
        self._samples += 1

    @property
    def moves(self) -> bool:
        changes = sum(a != b for a, b in zip(self._values, self._values[1:]))
        return bool(self._values) and 2 * changes >= len(self._values) and self._may_be_offset

    def unseen_sources(self, loop: Any) -> int:
        """Its sources, if they may give a size that has not been seen.

        One that keeps changing while the sizes do not is an offset or a value.
        """
        sources = sources_of(self.term, loop, is_test=False) & ~COUNT if self.matters else 0
        if len(self._values) > 1 and len(set(self._values)) == 1:
            sources &= ~FILES  # those that the job writes itself would have changed it
        moves = self.moves if self._values else sources & (OUTSIDE | FILES)
        is_explained = sources == DATA and loop.fingerprints.has_varied_data
        is_harmless = moves and (is_explained or not loop.fingerprints.varies)
        return 0 if is_harmless else sources


class Lookup(Size):
    """A list that is indexed, as one of texts or of files is."""

    def __init__(self, node: ast.expr, index: Term) -> None:
        super().__init__(node, index, is_certain=False)
        self._length = -1

    def sample(self, evaluate: Callable[[ast.AST], Any], results: dict[str, Any]) -> None:
        holder = evaluate(self.node)
        if is_dataset(holder):
            if len(holder) != self._length:
                self._length, self.matters = len(holder), samples_vary(holder)
        elif not isinstance(holder, (list, tuple, dict)):
            self.matters = not hasattr(type(holder), "maxlen") and not callable(holder)
        elif isinstance(holder, dict) and len(holder) <= _MOST_FIELDS and str in map(type, holder):
            self.matters = False  # a record, whose fields are all read
        elif len(holder) != self._length:
            entries = holder.values() if isinstance(holder, dict) else holder
            shapes = (tuple(shapes_in(each)) for each in itertools.islice(entries, _MOST_ENTRIES))
            self._length, self.matters = len(holder), len(set(shapes)) > 1

    def unseen_sources(self, loop: Any) -> int:
        return sources_of(self.term, loop, is_test=False) & ~(DATA | MADE_UP) if self.matters else 0


def is_whole(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return 0 < len(value) <= 8 and all(map(is_whole, value))
    return isinstance(number(value), int)


def _gives_whole_number(node: ast.AST, evaluate: Any, results: Any, is_early: bool) -> bool:
    if name_called(node) in results:
        result = results[name_called(node)]
        return is_early if result is MISSING else is_whole(result)
    if isinstance(node, ast.BinOp):
        parts = [evaluate(part) for part in (node.left, node.right)]
        return not isinstance(node.op, ast.Div) and all(
            _gives_whole_number(part, evaluate, results, is_early)
            if value is MISSING
            else is_whole(value)
            for part, value in zip((node.left, node.right), parts)
        )
    if isinstance(node, ast.Subscript):
        table = evaluate(node.value)
        entries = list(table.values()) if isinstance(table, dict) else table
        is_written_out = isinstance(node.value, (ast.List, ast.Tuple, ast.Dict))
        return is_written_out or (isinstance(entries, (list, tuple)) and is_whole(entries[:1]))
    if name_called(node) == "pop":
        table = evaluate(getattr(getattr(node, "func", None), "value", node))
        if isinstance(table, list) and table and all(map(is_array, table)):
            return False
    is_of_tensor = name_called(node) in ("min", "max") and hasattr(getattr(node, "func", 0), "attr")
    return name_called(node) in _WHOLE_NUMBERS.split() and not is_of_tensor
