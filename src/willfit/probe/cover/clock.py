"""What the script waits for: the time, which can be made to leap, sleeps and input."""

from __future__ import annotations

import builtins
import ctypes
import datetime
import gc
import sys
import threading
import time
from functools import partial
from typing import Any, Callable

from ...protocol.packages import FRAMEWORK_PACKAGES
from ...protocol.records.places import Noted
from ..runtime.callers import package_of
from ..runtime.patching import wrap
from ..runtime.session import Session
from .dataflow.callees import QUIET

_CLOCKS = ("time", "monotonic", "perf_counter")
# These wait for things that really take time.
_WAIT = "_willfit threading queue multiprocessing subprocess concurrent asyncio selectors socket"
_ONLY_REPORT = {
    *QUIET,
    *FRAMEWORK_PACKAGES,
    "transformers",
    "accelerate",
    "datasets",
    "jaxlib",
    "orbax",
}
_LONG_SLEEP, _NAP = 0.5, 0.05


class Clock:
    """Made before the script starts, which may import the functions by name."""

    def __init__(self) -> None:
        self.ahead, self.reads = 0.0, 0
        self._readers: dict[str, set[int]] = {}  # the lines that may act on what they read
        self._is_real = set(_WAIT.split())
        for name in _CLOCKS:
            for suffix, unit in ("", 1), ("_ns", 10**9):
                real = getattr(time, name + suffix)
                setattr(time, name + suffix, _Reader(self, real, unit))
        methods = gc.get_referents(vars(datetime.datetime))[0]
        for name in "now", "utcnow":
            methods[name] = classmethod(self._shifted(methods[name]))
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime.datetime))

    def leap(self, seconds: float) -> None:
        self.ahead += seconds

    def take_readers(self) -> dict[str, set[int]]:
        readers, self._readers = self._readers, {}
        return readers

    def ahead_for_caller(self) -> float:
        package = str(sys._getframe(2).f_globals.get("__name__")).partition(".")[0]
        if package in self._is_real:
            return 0
        self.reads += 1
        if package not in _ONLY_REPORT:
            reader = sys._getframe(2)
            self._readers.setdefault(reader.f_code.co_filename, set()).add(reader.f_lineno)
        return self.ahead

    def _shifted(self, real: Any) -> Any:
        def now(kind: type, *arguments: Any, **keywords: Any) -> Any:
            ahead = datetime.timedelta(seconds=self.ahead_for_caller())
            return real(kind, *arguments, **keywords) + ahead

        now.__module__ = "datetime"
        return now


class _Reader:
    """Like the built-in function, and unlike one in Python, it does not become a method."""

    def __init__(self, clock: Clock, real: Callable[[], Any], unit: int) -> None:
        self._clock, self._real, self._unit = clock, real, unit
        self.__name__ = self.__qualname__ = real.__name__
        self.__module__ = "time"

    def __call__(self) -> Any:
        now = self._real()
        return now + type(now)(self._clock.ahead_for_caller() * self._unit)

    def __reduce__(self) -> str:
        return self.__name__


class Sleepers:
    """Lets the long sleeps of the script's own threads be cut short."""

    def __init__(self) -> None:
        self.asleep: dict[threading.Thread, Any] = {}  # with the code that each will run
        self.woken: set[threading.Thread] = set()
        vars(time)["sleep"] = partial(self._sleep, time.sleep)
        wrap(threading.Event, "wait", self._wait)

    def _wait(self, original: Any, event: Any, timeout: float | None = None) -> Any:
        return self._sleep(partial(original, event), timeout, depth=3)

    def _sleep(self, wait: Any, seconds: Any, depth: int = 1) -> Any:
        thread = threading.current_thread()
        if thread is threading.main_thread() or not seconds or seconds < _LONG_SLEEP:
            return wait(seconds)
        code = sys._getframe(depth).f_code
        if isinstance(thread, threading.Timer) and code.co_name == "run":
            code = getattr(thread.function, "__code__", code)
        if package_of(code.co_filename) != "":
            return wait(seconds)
        self.asleep[thread], end, result = code, time.monotonic() + seconds, None
        while not result and thread in self.asleep and time.monotonic() < end:
            result = wait(_NAP)
        self.asleep.pop(thread, None)
        return result


def note_missing_input(session: Session) -> None:
    """A program that asks and is told nothing ends before it has done its work."""
    answers = []

    def ask(original: Any, *arguments: Any) -> Any:
        try:
            answers.append(original(*arguments))
        except EOFError:
            if not answers:
                session.write(Noted("no-input"))
            raise
        return answers[-1]

    wrap(builtins, "input", ask)
