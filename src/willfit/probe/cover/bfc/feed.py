"""An iterator of batches on the host, as a feed."""

from __future__ import annotations

from typing import Any, Callable

from ...runtime.session import Session
from ...runtime.tracing import untraced
from ..data.datasets import SeenData
from ..data.feeds import Feed

_LAST_BATCHES_RUN = 2


class IteratorFeed(Feed):
    """It cannot seek. So after batches are passed undrawn, it ends by count, and early."""

    def __init__(
        self, session: Session, data: SeenData, draw: Callable[[], Any], length: int | None
    ) -> None:
        super().__init__(session, data)
        self._draw_next, self._length, self._drawn = draw, length, 0
        self._lags = False

    @property
    def drawn(self) -> int:
        return self._drawn

    @property
    def length(self) -> int | None:
        return self._length

    def _draw(self) -> Any:
        if self._lags and self._length is not None and self._drawn >= self._length:
            raise StopIteration
        with untraced():  # a dataset that lags would seem to stray from its own conditions
            batch = self._draw_next()
        self._drawn += 1
        return batch

    def room(self) -> int | None:
        return None if self._length is None else self._length - self._drawn - _LAST_BATCHES_RUN

    def _pass_undrawn(self, count: int) -> None:
        self._drawn += count
        self._lags = True
