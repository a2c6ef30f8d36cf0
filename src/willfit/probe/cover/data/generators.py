"""A generator, or any other iterator that hides its items, as a feed."""

from __future__ import annotations

from typing import Any

from ...record.steps import Steps
from ...runtime.session import Session
from ..jump.iterators import LoopIterator
from .datasets import SeenData
from .feeds import Batch, Feed


class GeneratorFeed(Feed):
    """It takes the iterator's place in its `for` loop."""

    def __init__(
        self, session: Session, steps: Steps, data: SeenData, loop_iterator: LoopIterator
    ) -> None:
        super().__init__(session, data)
        self._steps, self._loop_iterator = steps, loop_iterator
        self._drawn = loop_iterator.given
        self._uses_card = False
        data.can_be_replaced = False  # its items may carry counts

    @property
    def drawn(self) -> int:
        return self._drawn

    @property
    def length(self) -> None:
        return None

    @property
    def can_look(self) -> bool:
        """Items without arrays may be sizes or flags, and what one costs cannot be seen."""
        return self.data.has_arrays and not (self.data.is_on_card or self._uses_card)

    def _draw(self) -> Any:
        self._steps.catch_up()
        before = self._steps.allocations
        item = next(self._loop_iterator.iterator)
        self._steps.catch_up()
        self._uses_card |= self._steps.allocations != before
        self._drawn += 1
        return item

    def _describe(self, batch: Batch) -> str:
        """Its first few items were gone before it could be counted."""
        return f"about {super()._describe(batch)}"

    def room(self) -> int | None:
        return self._loop_iterator.room()

    def pass_blindly(self, count: int) -> None:
        if self.data.has_arrays:
            super().pass_blindly(count)
        else:
            self._pass_undrawn(count)

    def _pass_undrawn(self, count: int) -> None:
        self._loop_iterator.pass_blindly(count)
        self._drawn += count
