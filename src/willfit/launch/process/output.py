"""Drains what the job prints, and keeps the end of it."""

import codecs
import os
import select
import time
from collections.abc import Callable
from typing import IO

_KEPT_CHARACTERS = 1 << 20


class Output:
    def __init__(self, pipe: IO[bytes], on_text: Callable[[str], None] | None) -> None:
        self._on_text = on_text
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._pipe, self._poll = pipe, select.poll()
        self._poll.register(pipe, select.POLLIN)
        self.is_closed = False
        self.text = ""

    def read_for(self, seconds: float) -> None:
        """Return early if the job closes its end."""
        deadline = time.monotonic() + seconds
        pieces = [self.text]
        while not self.is_closed and (left := deadline - time.monotonic()) > 0:
            if self._poll.poll(left * 1000):
                data = os.read(self._pipe.fileno(), 1 << 16)
                self.is_closed = not data
                pieces.append(self._decoder.decode(data, final=self.is_closed))
                if self._on_text and pieces[-1]:
                    self._on_text(pieces[-1])
        self.text = "".join(pieces)[-_KEPT_CHARACTERS:]
