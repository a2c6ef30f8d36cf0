"""Follows a script that works on the card through calls of traced programs.

Their allocations may come on any thread, so the probe catches up with them between calls.
"""

from __future__ import annotations

import atexit
import ctypes
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from types import FrameType
from typing import Any, Callable

from ....protocol.records.places import Noted
from ...runtime.session import Session
from ...runtime.tracing import untraced
from ..sites import Sites, frames_from
from ..steps import Steps
from .allocator import OWNERS, Changes
from .traces import Traces

_Locate = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_bool)


def run_model(function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
    """A loop knows a call of the model by this frame."""
    with untraced():  # or tracing a program would be slowed greatly
        return function(*arguments, **keywords)


class CountedSteps(Steps):
    def __init__(self, session: Session) -> None:
        peak = ctypes.c_size_t.in_dll(session.library, "willfit_peak_allocated")
        super().__init__(session, lambda: peak.value)
        self.on_skip: Callable[[int], None] = lambda count: None

    def reached(self, site: int) -> None:
        """A place at which a step may begin, whether or not it allocates."""
        self.allocations -= 1
        self.allocated(site, may_begin_step=True)

    def called(self, site: int, trains: bool) -> None:
        self.passes += 1
        if trains:
            self.training_began()
        else:
            self.inferred(site)
        self.reached(site)
        if trains:
            self.updated()

    def skip(self, count: int) -> None:
        self.on_skip(count)
        super().skip(count)


class Recorder(ABC):
    def __init__(self, session: Session, name: str) -> None:
        self.session, self._number = session, OWNERS.index(name)
        self._owner = ctypes.c_int.in_dll(session.library, "willfit_pool_owner")
        self.sites, self.traces, self.steps = Sites(session), Traces(session), CountedSteps(session)
        self.thread = threading.get_ident()
        self.call_site = 0  # of the program that is running, if one is
        # Told of each request, with what was in use once it was met.
        self.on_request: Callable[[list[FrameType], int, int], None] | None = None
        self._changes = Changes(session)
        self._has_failed = False
        self._callback = _Locate(lambda _: self.guarded(self._locate) or 0)

    def start(self) -> None:
        self._locate_with(self._callback)
        atexit.register(self._locate_with, None)  # which also keeps the callback alive

    def _locate_with(self, callback: Any) -> None:
        thread = ctypes.pythonapi.PyGILState_GetThisThreadState
        self.session.library.willfit_locate_bfc(self._number, callback, thread)

    @property
    def has_card(self) -> bool:
        """A script may use one framework on the host, and another on the card."""
        return self._owner.value == self._number

    @property
    def is_on_scripts_thread(self) -> bool:
        return threading.get_ident() == self.thread

    @abstractmethod
    def site_of(self, frames: list[FrameType]) -> int:
        """For work that the script does outside any traced program."""

    def _locate(self) -> int:
        return self.call_site or self.site_of(frames_from(sys._getframe()))

    def catch_up(self) -> None:
        if not (self._changes and self.has_card and self.is_on_scripts_thread):
            return
        frames = frames_from(sys._getframe())
        for _, size, in_use in self._changes.take():
            if size and not self.steps.is_paused:
                self.steps.allocated(0, may_begin_step=False)
                if self.on_request:
                    self.on_request(frames, size, in_use)

    def guarded(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """A fault of ours must not become the script's."""
        try:
            with untraced():
                return action(*arguments)
        except Exception:
            if not self._has_failed:
                self.session.write(Noted("probe-error", detail=traceback.format_exc()))
            self._has_failed = True
            return None
