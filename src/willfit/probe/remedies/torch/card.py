"""The little that the remedies ask of the card: a gauge, pinned memory and a stream for copies.

They act on one device, the first that they meet, and only on its default stream.
"""

from __future__ import annotations

import threading
from contextlib import contextmanager, suppress
from typing import Any, ContextManager, Iterator, NoReturn

import torch

from ...runtime.hide_from_compiler import plainly
from ..driver import is_wsl
from ..refusal import refuse, warn_once
from .moving.streams import SideStreams, working_on

# The key in a plan of the remedy that moves each kind of storage.
MOVERS = {
    "activations": "offload_bytes",
    "optimizer": "optimizer_host_bytes",
    "weights": "stream_above_bytes",
}


class CardAccess:
    type = "cuda"

    def __init__(self) -> None:
        self.lock = threading.RLock()  # held while storages move, and while one is put to use
        self.side_streams = SideStreams()
        self._device: Any = None
        self._copier: Any = None
        self._may_pin = not is_wsl()  # it allows as little as 500 MB, which the job may need

    def is_home_of(self, tensor: Any) -> bool:
        device = tensor.device
        if self._device is None and device.type == self.type:
            self._device = device
        return bool(device == self._device)

    def holds(self, tensor: Any) -> bool:
        """Whether it is an ordinary tensor with memory of its own there."""
        return bool(
            type(tensor) in (torch.Tensor, torch.nn.Parameter)
            and self.is_home_of(tensor)
            and tensor.layout is torch.strided
            and not (tensor.is_nested or tensor.is_quantized or tensor._is_zerotensor())
        )

    def is_above(self, size: int) -> bool:
        """By the bytes asked for, which unlike blocks are the same on every card."""
        if not size:
            return True
        statistics = torch._C._cuda_memoryStats(self._device.index)
        return bool(statistics["requested_bytes"]["all"]["current"] > size)

    def may_move(self) -> bool:
        """Work on other streams, and in CUDA graphs, is left alone."""
        index = torch.cuda.current_device() if self._device is None else self._device.index
        return not torch._C._cuda_getCurrentRawStream(index)

    def on_default_stream(self) -> ContextManager[None]:
        return working_on(torch.cuda.default_stream(self._device))

    def pinned(self, size: int) -> Any:
        """Or pageable memory, to and from which a copy is as right but overlaps nothing."""
        with quietly():
            if self._may_pin:
                with suppress(RuntimeError):
                    return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
            self._may_pin = False
            return torch.empty(size, dtype=torch.uint8, device="cpu")

    def start_copy(self, host: Any, storage: Any, inwards: bool, kind: str) -> Any:
        """It begins after the work that is queued so far. Returns the event of its end.

        `kind` says what the storage holds.
        """
        if torch.cuda.is_current_stream_capturing():
            self.refuse(MOVERS[kind], "a CUDA graph is being captured")
        if self._copier is None:
            self._copier = torch.cuda.Stream(self._device)
        if not inwards:
            self.await_side_streams(MOVERS[kind])
        self._copier.wait_stream(torch.cuda.current_stream(self._device))
        with quietly(), working_on(self._copier):
            data = torch.empty(0, dtype=torch.uint8, device=self._device).set_(storage)
            target, source = (data, host) if inwards else (host, data)
            target.copy_(source, non_blocking=True)
        return self._copier.record_event()

    def await_copy(self, event: Any) -> None:
        """Later kernels wait for it. The host does not, unless they are on another stream."""
        if self.may_move():
            torch.cuda.default_stream(self._device).wait_event(event)
        else:
            event.synchronize()

    def await_side_streams(self, remedy: str) -> None:
        """Before a block is freed that the plain run would keep."""
        if self.side_streams.seen:
            self.side_streams.hold_up(torch.cuda.default_stream(self._device))

    def refuse(self, remedy: str, why: str) -> NoReturn:
        refuse(remedy, why)

    def warn(self, remedy: str, why: str) -> None:
        warn_once(remedy, why)

    def note_lent_weight(self) -> None:
        """For a dry run: the script has a view of a streamed weight, and so its address."""

    @contextmanager
    def recomputing(self) -> Iterator[None]:
        """For a dry run, which counts the cost."""
        yield


@contextmanager
def quietly() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), plainly():
        yield
