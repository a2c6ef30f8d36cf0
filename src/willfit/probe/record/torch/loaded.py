"""Gives shapes to what torch.load puts on the card, which it allocates as bare storages."""

from __future__ import annotations

from typing import Any

import torch

from ....protocol.records.allocator import ShapeFound
from ...runtime.patching import wrap
from ...runtime.session import Session


def watch_loaded_tensors(session: Session) -> None:
    def rebuild(original: Any, *arguments: Any, **keywords: Any) -> Any:
        tensor = original(*arguments, **keywords)
        if type(tensor) is torch.Tensor and tensor.is_cuda:
            storage = tensor.untyped_storage()
            count = storage.nbytes() // tensor.element_size()
            shape = tensor.shape if tensor.numel() == count else [count]
            dtype = str(tensor.dtype).rpartition(".")[2]
            session.write(ShapeFound(storage.data_ptr(), [dtype, *shape]))
        return tensor

    wrap(torch._utils, "_rebuild_tensor", rebuild)
