"""Turns Ctrl-C and its relatives into a flag, so that a run is ended and read in good order."""

import signal
import threading
from typing import Any


class Interruptions:
    def __init__(self) -> None:
        self.happened = False
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> "Interruptions":
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._earlier[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: object) -> None:
        self.happened = True
