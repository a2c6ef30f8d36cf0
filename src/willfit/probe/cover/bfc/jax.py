"""Covering a job in JAX. Keras hides batches from its loop, so they are met earlier."""

from __future__ import annotations

from typing import Any

from ...record.jax.recorder import JaxRecorder, address_of
from ...runtime.imports import ImportWatcher
from ...runtime.patching import wrap
from .feed import IteratorFeed
from .framework import BfcAdapter


class Jax(BfcAdapter):
    def __init__(self, recorder: JaxRecorder, imports: ImportWatcher) -> None:
        super().__init__(recorder)
        if self._session.settings.skips:
            imports.watch("keras.src.backend.jax.trainer", self._watch_keras)

    def _watch_keras(self, trainer: Any) -> None:
        def start_epoch(original: Any, epochs: Any) -> Any:
            if "get_jax_iterator" not in vars(epochs.data_adapter):
                self._watch_adapter(epochs.data_adapter, epochs.steps_per_execution == 1)
            return original(epochs)

        if hasattr(getattr(trainer, "JAXEpochIterator", None), "_get_iterator"):
            wrap(trainer.JAXEpochIterator, "_get_iterator", start_epoch)

    def _watch_adapter(self, adapter: Any, gives_single_batches: bool) -> None:
        def iterate(original: Any, *arguments: Any, **keywords: Any) -> IteratorFeed:
            batches = iter(original(*arguments, **keywords))
            length = adapter.num_batches if gives_single_batches else None
            data = self.datasets.get((id(adapter), length), "the data given to Keras")
            feed = IteratorFeed(self._session, data, batches.__next__, length)
            self._feeds[id(adapter)] = feed
            return feed

        wrap(adapter, "get_jax_iterator", iterate)

    def is_loader(self, iterator: Any) -> bool:
        return isinstance(iterator, IteratorFeed)

    def holds_card_memory(self, value: Any) -> bool:
        return bool(address_of(value))
