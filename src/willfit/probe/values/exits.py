"""Watches loops that a made-up value could end, to keep them going and to tell if one did end."""

from __future__ import annotations

from contextlib import suppress
from functools import reduce
from types import FrameType
from typing import Callable

from ..runtime import tracing
from ..runtime.flow import Exit
from ..runtime.frames import variables_of


class ExitWatcher:
    """Listens to one frame."""

    def __init__(self, line: int) -> None:
        self._exits: dict[Exit, Callable[[int], None]] = {}
        self._line = line

    @classmethod
    def watch(cls, frame: FrameType, exits: list[Exit], on_exit: Callable[[int], None]) -> None:
        if not tracing.is_available():
            on_exit(exits[0].line)
            return
        watcher = tracing.listener_of(frame, cls)
        if watcher is None:
            watcher = cls(frame.f_lineno)
            tracing.listen(frame, watcher)
        watcher._exits.update(dict.fromkeys(exits, on_exit))

    def __call__(self, frame: FrameType, event: str, argument: object) -> bool:
        if event == "opcode":
            return True
        line = frame.f_lineno
        for way_out, on_exit in list(self._exits.items()):
            has_left = event == "return" or line not in way_out.loop
            if self._line == way_out.line and (has_left or event == "exception"):
                on_exit(way_out.line)
            if has_left:
                del self._exits[way_out]
            elif line == way_out.test_line:
                for name in way_out.counters:
                    _reset(frame, name)
        self._line = line
        return bool(self._exits)


def _reset(frame: FrameType, name: str) -> None:
    first, *attributes = name.split(".")
    with variables_of(frame) as names, suppress(AttributeError, KeyError):
        scope = names if first in names else frame.f_globals
        if attributes:
            setattr(reduce(getattr, attributes[:-1], scope[first]), attributes[-1], 0)
        elif type(scope[first]) is int:
            scope[first] = 0
