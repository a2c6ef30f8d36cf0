"""What covering a job needs of TensorFlow, whose datasets are its feeds."""

from __future__ import annotations

import weakref
from typing import Any, Hashable

from ...record.tensorflow.recorder import TensorFlowRecorder
from ...record.tensorflow.release import Release
from ...runtime.patching import wrap
from .feed import IteratorFeed
from .framework import BfcAdapter

_UNKNOWN_CARDINALITY = -2


class DatasetFeed(IteratorFeed):
    name: Hashable
    is_predictable = False  # its batches are alike, and its end is known
    is_drawn_unseen = False  # by a graph that takes several batches at a call
    lent: Any = None  # the iterator that a graph was last given in its place

    @property
    def can_look(self) -> bool:
        return not self.is_drawn_unseen

    def drawn_unseen(self) -> None:
        self.is_drawn_unseen = True
        self._drawn += 1

    def room(self) -> int | None:
        return 0 if self.is_drawn_unseen and not self.is_predictable else super().room()


class TensorFlow(BfcAdapter):
    def __init__(self, release: Release, recorder: TensorFlowRecorder) -> None:
        super().__init__(recorder)
        self._ops, self._release = release.module("framework.ops"), release
        self._by_resource: weakref.WeakValueDictionary[int, DatasetFeed]
        self._by_resource = weakref.WeakValueDictionary()
        if self._session.settings.skips and not release.is_old:
            self._watch_datasets()
            recorder.on_inputs = self._given_to_graph

    def _watch_datasets(self) -> None:
        iterators = self._release.module("data.ops.iterator_ops").OwnedIterator
        optional = self._release.module("data.ops.optional_ops").Optional
        is_eager = self._release.module("eager.context").executing_eagerly
        errors = self._release.module("framework.errors")
        datasets = self._release.module("data.ops.dataset_ops").DatasetV2
        draw_plainly, self._iterate_plainly = iterators._next_internal, datasets.__iter__

        def iterate(original: Any, dataset: Any) -> Any:
            iterator = original(dataset)
            if is_eager() and self._recorder.has_card and isinstance(iterator, iterators):
                alive = weakref.ref(iterator)
                iterator._willfit_feed = self._feed_for(dataset, lambda: draw(alive()))
                self._by_resource[id(iterator._iterator_resource)] = iterator._willfit_feed
            return iterator

        def draw(iterator: Any) -> Any:
            try:
                return draw_plainly(iterator)
            except errors.OutOfRangeError:
                raise StopIteration from None

        def give(original: Any, iterator: Any) -> Any:
            feed = getattr(iterator, "_willfit_feed", None)
            if feed is None or not is_eager() or not self.may_start():
                return original(iterator)
            self._feeds[feed.name] = feed
            try:
                return feed.give()
            except StopIteration:
                raise errors.OutOfRangeError(None, None, "End of sequence") from None

        def give_optional(original: Any, iterator: Any) -> Any:
            if not hasattr(iterator, "_willfit_feed") or not is_eager():
                return original(iterator)
            with self._ops.colocate_with(iterator._iterator_resource):
                try:
                    spec = iterator.element_spec
                    present = optional.from_value(iterator._next_internal())
                    return type(present)(present._variant_tensor, spec)
                except errors.OutOfRangeError:
                    return optional.empty(iterator.element_spec)

        wrap(datasets, "__iter__", iterate)
        wrap(iterators, "_next_internal", give)
        wrap(iterators, "get_next_as_optional", give_optional)

    def _feed_for(self, dataset: Any, draw: Any) -> DatasetFeed:
        count = int(dataset.cardinality())
        specs = self._release.module("util.nest").flatten(dataset.element_spec)
        name = id(dataset), count
        data = self.datasets.get((name, repr(specs)), "a tf.data dataset")
        feed = DatasetFeed(self._session, data, draw, count if count >= 0 else None)
        feed.name = name
        feed.is_predictable = count != _UNKNOWN_CARDINALITY and all(map(_is_fixed, specs))
        return feed

    def _given_to_graph(self, graph: Any, tensors: list[Any]) -> list[Any]:
        """A graph that draws one batch gets it from the feed, in an iterator of its own."""
        if not self._by_resource or not self.may_start():
            return tensors
        return [self._stand_in_for(tensor, graph) for tensor in tensors]

    def _stand_in_for(self, tensor: Any, graph: Any) -> Any:
        feed = self._by_resource.get(id(tensor))
        if feed is None:
            return tensor
        self._feeds[feed.name] = feed
        if not _draws_one_batch(graph):
            feed.drawn_unseen()
            return tensor
        try:
            batch = feed.give()
        except StopIteration:
            batch = None
        return self._lend(feed, batch)

    def _lend(self, feed: DatasetFeed, batch: Any) -> Any:
        datasets = self._release.module("data.ops.dataset_ops").DatasetV2
        with self._ops.device("CPU:0"):
            one = datasets.range(0) if batch is None else datasets.from_tensors(batch)
            feed.lent = self._iterate_plainly(one)
        return feed.lent._iterator_resource

    def is_loader(self, iterator: Any) -> bool:
        return hasattr(iterator, "_willfit_feed")

    def holds_card_memory(self, value: Any) -> bool:
        return isinstance(value, self._ops.EagerTensor) and "GPU" in value.backing_device


def _draws_one_batch(graph: Any) -> bool:
    if not hasattr(graph, "_willfit_draws_one"):
        users = [
            op for each in graph.inputs if each.dtype.name == "resource" for op in each.consumers()
        ]
        draws = [op for op in users if op.type == "IteratorGetNext"]
        graph._willfit_draws_one = len(draws) == 1 and len(draws[0].inputs[0].consumers()) == 1
    return bool(graph._willfit_draws_one)


def _is_fixed(spec: Any) -> bool:
    """But for the size of a batch."""
    shape = getattr(spec, "shape", None)
    return shape is None or (shape.rank is not None and None not in shape.as_list()[1:])
