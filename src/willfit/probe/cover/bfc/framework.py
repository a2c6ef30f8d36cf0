"""What covering a job needs of both frameworks."""

from __future__ import annotations

import ctypes
import weakref
from contextlib import nullcontext
from typing import Any, Callable, ContextManager, Hashable

from ...record.bfc.recorder import Recorder, run_model
from ..clock import Clock, Sleepers
from ..data.datasets import Datasets
from ..data.feeds import Feed
from ..framework import FrameworkAdapter, Scout
from ..trace.loop_tracer import LoopTracer
from .ballast import BlockBallast


class BfcAdapter(FrameworkAdapter):
    model_calls = (run_model.__code__,)

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._session = recorder, recorder.session
        self.ballast = BlockBallast(self._session)
        self.scout = Scout(ctypes.c_size_t.in_dll(self._session.library, "willfit_allocated"))
        self.datasets = Datasets(self._session, self.holds_card_memory)
        self._feeds: weakref.WeakValueDictionary[Hashable, Feed] = weakref.WeakValueDictionary()

    def start(self, clock: Clock, sleepers: Sleepers) -> None:
        tracer = LoopTracer(self._session, self._recorder.steps, self, clock, sleepers)
        self._recorder.on_request = tracer.requested

    def may_start(self) -> bool:
        return self._recorder.is_on_scripts_thread

    def hide(self, function: Callable[..., Any]) -> None:
        """Their compilers see only what is called while a program is traced."""

    def unseen(self) -> ContextManager[None]:
        return nullcontext()

    def loaders(self) -> dict[Hashable, Feed]:
        return dict(self._feeds)
