"""The card as remedies see it in a dry run: copies carry no bytes, but keep what is known.

It also sees each kernel, and so refuses what a remedy could not notice on a real card.
"""

from __future__ import annotations

import weakref
from contextlib import contextmanager
from functools import partial
from typing import Any, Iterator, NoReturn

import torch

from .....protocol.records.allocator import SeenAs
from .....protocol.records.op_trace import HostHeld, Moved, Recomputing, RemedyRefused
from ....remedies.torch.card import MOVERS, CardAccess
from ....runtime.session import Session
from .. import hollow, kernels
from ..contents import Contents
from ..kernels import Arguments, Kernel, Keywords
from .kernel_checks import checker_of
from .repeating import is_repeatable


class VirtualCardAccess(CardAccess):
    def __init__(self, session: Session, contents: Contents) -> None:
        super().__init__()
        self._session, self._contents = session, contents
        self._carried: dict[int, Any] = {}  # by the address on the host
        self._host_bytes = self._recomputations = 0
        self._has_lent = self._has_unseen_stream = False
        self.checker = checker_of(session.library)
        self.checker.checks.append(self._check)
        kernels.gates().leave_doubts_to_checks()

    def _check(self, kernel: Kernel, arguments: Arguments, keywords: Keywords) -> None:
        if kernel.key is not torch._C.DispatchKey.CUDA:
            return
        stream = torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice())
        if stream and stream not in self.side_streams.seen:
            self._has_unseen_stream |= not self._copier or stream != self._copier.cuda_stream
        if self._recomputations and not is_repeatable(kernel, arguments, keywords):
            self.refuse("recompute", f"{kernel.name} would draw other random numbers")
        if self._has_lent and self.checker.foreign_launches.value:
            self.refuse("stream_above_bytes", "an extension may have kept a weight's address")

    def await_side_streams(self, remedy: str) -> None:
        if self._has_unseen_stream:
            self.refuse(remedy, "it works on a stream that willfit cannot follow")
        super().await_side_streams(remedy)

    def warn(self, remedy: str, why: str) -> None:
        self._session.write(RemedyRefused(remedy))
        super().warn(remedy, why)

    def note_lent_weight(self) -> None:
        self._has_lent = True

    def refuse(self, remedy: str, why: str) -> NoReturn:
        self._session.write(RemedyRefused(remedy))
        super().refuse(remedy, why)

    def pinned(self, size: int) -> Any:
        host = super().pinned(size)
        hollow.mark(host)
        taken = 1 << (size - 1).bit_length()  # PyTorch rounds pinned memory up
        self._count(taken)
        weakref.finalize(host.untyped_storage(), self._count, -taken).atexit = False
        return host

    def _count(self, size: int) -> None:
        self._host_bytes += size
        if size > 0:
            self._session.write(HostHeld(self._host_bytes))

    def start_copy(self, host: Any, storage: Any, inwards: bool, kind: str) -> Any:
        with kernels.unhandled():
            event = super().start_copy(host, storage, inwards, kind)
        if kind != "optimizer":
            self.checker.on_no_memory = partial(self.refuse, MOVERS[kind])
        self._session.write(Moved(host.numel(), self._may_pin and kind != "optimizer"))
        if inwards:
            self._contents.restore(storage.data_ptr(), self._carried.get(host.data_ptr()))
            self._session.write(SeenAs(kind, [storage.data_ptr()]))
        else:
            self._carried[host.data_ptr()] = self._contents.cell_at(storage.data_ptr())
        return event

    @contextmanager
    def recomputing(self) -> Iterator[None]:
        self._session.write(Recomputing(True))
        self._recomputations += 1
        launches = self.checker.foreign_launches.value
        try:
            yield
        finally:
            self._recomputations -= 1
            self._session.write(Recomputing(False))
        if self.checker.foreign_launches.value != launches:
            self.refuse("recompute", "a module runs kernels that are not PyTorch's own")
