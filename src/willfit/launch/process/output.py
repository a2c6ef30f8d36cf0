"""Drains what the job prints, and keeps the end of it."""

import codecs
import os
import select
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

_KEPT_CHARACTERS = 1 << 20


class Output:
    def __init__(self, descriptors: Sequence[int], on_text: Callable[[str], None] | None) -> None:
        self._on_text = on_text
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._open, self._poll = set(descriptors), select.poll()
        for descriptor in descriptors:
            self._poll.register(descriptor, select.POLLIN)
        self.text = ""

    @property
    def is_closed(self) -> bool:
        return not self._open

    def read_for(self, seconds: float) -> None:
        """Return early if the job closes its ends."""
        deadline = time.monotonic() + seconds
        pieces = [self.text]
        while not self.is_closed and (left := deadline - time.monotonic()) > 0:
            for descriptor, _ in self._poll.poll(left * 1000):
                data = self._read(descriptor)
                pieces.append(self._decoder.decode(data, final=self.is_closed))
                if self._on_text and pieces[-1]:
                    self._on_text(pieces[-1])
        self.text = "".join(pieces)[-_KEPT_CHARACTERS:]

    def _read(self, descriptor: int) -> bytes:
        with suppress(OSError):  # which is how a terminal ends
            if data := os.read(descriptor, 1 << 16):
                return data
        self._open.remove(descriptor)
        self._poll.unregister(descriptor)
        return b""
