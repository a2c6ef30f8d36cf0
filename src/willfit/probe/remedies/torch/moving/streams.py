"""Follows the streams that the script itself works on.

PyTorch reuses a freed block at once on its own stream. A remedy frees blocks earlier than the
script expects, so it must first wait for whatever those other streams may still be reading.
"""

from __future__ import annotations

import threading
import weakref
from contextlib import contextmanager
from typing import Any, Callable, Iterator

import torch

from ....runtime.patching import wrap

_set_stream = torch._C._cuda_setStream


@contextmanager
def working_on(stream: Any) -> Iterator[None]:
    """For our own work, which is not followed."""

    def enter(each: Any) -> None:
        _set_stream(
            stream_id=each.stream_id, device_index=each.device_index, device_type=each.device_type
        )

    with torch.cuda.device(stream.device):
        before = torch.cuda.current_stream()
        enter(stream)
        try:
            yield
        finally:
            enter(before)


class SideStreams:
    def __init__(self) -> None:
        self.seen: set[int] = set()  # by handle
        self.entries: dict[int, int] = {}  # how many so far, by thread
        # Each has let go of tensors that the script still holds, and may yet hand to a stream.
        self.hasty: Any = weakref.WeakSet()
        self._entered: dict[tuple[int, int], Any] = {}  # by thread and device
        self._left: dict[int, Any] = {}  # by handle: the event of its last work

    def follow(self) -> None:
        for name in "_cuda_setStream", "_accelerator_setStream":
            if hasattr(torch._C, name):
                wrap(torch._C, name, self._switch)

    def _switch(self, original: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        was_capturing = torch.cuda.is_current_stream_capturing()
        original(*arguments, **keywords)
        stream, thread = torch.cuda.current_stream(), threading.get_ident()
        before = self._entered.get((thread, stream.device_index))
        if before is not None and not was_capturing:  # the stream itself may be destroyed
            self._left[before.cuda_stream] = before.record_event()
            if self.hasty:
                torch.cuda.default_stream(before.device).wait_stream(before)
        if stream.cuda_stream:
            self.seen.add(stream.cuda_stream)
            self._entered[thread, stream.device_index] = stream
            self.entries[thread] = self.entries.get(thread, 0) + 1
        else:
            self._entered.pop((thread, stream.device_index), None)

    def hold_up(self, default: Any) -> None:
        """Its later work waits for all that the script has queued on them."""
        for stream in list(self._entered.values()):
            default.wait_stream(stream)
        for handle in list(self._left):
            event = self._left.pop(handle, None)
            if event is not None:
                default.wait_event(event)
