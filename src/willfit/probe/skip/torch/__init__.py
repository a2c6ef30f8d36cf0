"""Fast-forwarding for PyTorch."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, Callable, Hashable, Iterator, Sequence

import torch

from ...ranks.link import Link
from ...record.torch.landmarks import BACKWARD_CALL, MODULE_CALL
from ...session import Session
from ...unseen import hide_from_compiler, plainly, set_compiler
from ...values.torch.contents import Contents
from ..data import Datasets
from ..feeds import Feed
from ..framework import Framework
from ..peers import Peers
from .ballast import TensorBallast
from .counts import TensorCounts
from .loaders import LOADER, Loaders


class PyTorch(Framework):
    model_calls = MODULE_CALL, BACKWARD_CALL

    def __init__(self, session: Session, link: Link, contents: Contents) -> None:
        self._contents, self.counts = contents, TensorCounts(contents)
        self.peers = Peers(link)
        self.ballast = TensorBallast(session)
        self.datasets = Datasets(session, self.holds_card_memory)
        self._loaders = Loaders(session, self.datasets)

    def watch_selections(self, listener: Callable[[Sequence[int], int], None]) -> None:
        self._contents.on_selection = listener

    def may_start(self) -> bool:
        return bool(torch._C._current_graph_task_id() == -1)

    def hide(self, function: Callable[..., Any]) -> None:
        hide_from_compiler(function)

    @contextmanager
    def unseen(self) -> Iterator[None]:
        compiler = set_compiler(None)
        try:
            with torch._C.DisableTorchFunction(), plainly():
                yield
        finally:
            set_compiler(compiler)

    def loaders(self) -> dict[Hashable, Feed]:
        return self._loaders.live()

    def is_loader(self, iterator: Any) -> bool:
        return isinstance(iterator, LOADER)

    def is_scalar_tensor(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and bool(value.numel() == 1)

    def holds_card_memory(self, value: Any) -> bool:
        if isinstance(value, torch.Tensor):
            return bool(value.is_cuda or value.grad_fn is not None)
        return isinstance(value, torch.nn.Module)
