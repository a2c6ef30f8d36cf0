"""Numbers the stacks that a framework saved when it traced a program."""

from __future__ import annotations

import itertools
import os
from typing import Tuple

from ....protocol.records.places import NewFrame, NewStack
from ...runtime.callers import OUR_FOLDERS
from ...runtime.session import Session

Line = Tuple[str, int, str]  # file, number, function
Trace = Tuple[Line, ...]  # innermost first

_FIRST_NUMBER = 1 << 28  # clear of those of live stacks


class Traces:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._numbers = itertools.count(_FIRST_NUMBER)
        self._lines: dict[Line, int] = {}
        self._stacks: dict[Trace, int] = {(): 0}

    def stack(self, trace: Trace) -> int:
        """Less what called the traced function: it may be called from elsewhere later."""
        ours = [index for index, line in enumerate(trace) if line[0].startswith(OUR_FOLDERS)]
        trace = trace[: max(ours, default=len(trace))]
        if trace not in self._stacks:
            lines = [self._line(line) for line in trace]
            self._stacks[trace] = next(self._numbers)
            self._session.write(NewStack(self._stacks[trace], lines))
        return self._stacks[trace]

    def _line(self, line: Line) -> int:
        if line not in self._lines:
            file, number, function = line
            self._lines[line] = next(self._numbers)
            file = file if file.startswith("<") else os.path.abspath(file)
            self._session.write(NewFrame(self._lines[line], file, number, function))
        return self._lines[line]
