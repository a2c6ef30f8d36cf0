"""PyTorch's data loaders, as feeds."""

from __future__ import annotations

import itertools
import weakref
from contextlib import suppress
from typing import Any, Hashable

from torch.utils.data import IterableDataset, dataloader

from ...session import Session
from ..data import Datasets
from ..feeds import Feed

LOADER = dataloader._BaseDataLoaderIter
_next = LOADER.__next__
_LAST_BATCHES_RUN = 2


class LoaderFeed(Feed):
    def __init__(self, session: Session, datasets: Datasets, iterator: Any) -> None:
        self._iterator: Any = weakref.proxy(iterator)  # or its workers would never stop
        self._length = None
        if not isinstance(iterator._dataset, IterableDataset):
            with suppress(TypeError):
                self._length = len(iterator._index_sampler)
        dataset = iterator._dataset
        super().__init__(session, datasets.get((id(dataset), self._length), type(dataset).__name__))

    @property
    def drawn(self) -> int:
        return int(self._iterator._num_yielded)

    @property
    def length(self) -> int | None:
        return self._length

    def _draw(self) -> Any:
        return _next(self._iterator)

    def room(self) -> int | None:
        if self._length is None:
            return None
        iterator = self._iterator
        asked_of_workers = getattr(iterator, "_send_idx", 0) - getattr(iterator, "_rcvd_idx", 0)
        return self._length - self.drawn - asked_of_workers - _LAST_BATCHES_RUN

    def _pass_undrawn(self, count: int) -> None:
        if self._length is not None:
            next(itertools.islice(self._iterator._sampler_iter, count, count), None)
        self._iterator._num_yielded += count


class Loaders:
    def __init__(self, session: Session, datasets: Datasets) -> None:
        self._iterators: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

        def next_batch(iterator: Any) -> Any:
            if "_willfit_feed" not in vars(iterator):
                iterator._willfit_feed = LoaderFeed(session, datasets, iterator)
            elif not iterator._num_yielded:  # persistent workers begin another epoch
                iterator._willfit_feed.restart()
            self._iterators[id(iterator._index_sampler)] = iterator
            return iterator._willfit_feed.give()

        if session.skips:
            LOADER.__next__ = next_batch

    def live(self) -> dict[Hashable, Feed]:
        return {name: iterator._willfit_feed for name, iterator in self._iterators.items()}
