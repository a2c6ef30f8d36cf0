"""Cross entropy over a vocabulary, a few rows at a time.

PyTorch's own keeps the log-probabilities and makes two gradients, each as large as the logits.
This keeps the logits and makes one.
"""

from __future__ import annotations

import inspect
from typing import Any, Callable

import torch

from ...runtime.patching import wrap
from .card import CardAccess

_cross_entropy = torch.nn.functional.cross_entropy
_SIGNATURE = inspect.signature(_cross_entropy)
# The order of a softmax's sums depends on how its row is aligned, which pieces must not change.
# With more dimensions it depends on their sizes instead, so a piece is whole samples.
_ROWS_ALIGNED = 16


class _RowLosses(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, logits: Any, targets: Any, rows: int, options: Any, card: CardAccess
    ) -> Any:
        kind = logits.device.type
        context.autocast = kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        context.rows, context.options, context.card = rows, options, card
        context.save_for_backward(logits, targets)
        pieces = zip(logits.split(rows), targets.split(rows))
        return torch.cat([_cross_entropy(*piece, **options) for piece in pieces])

    @staticmethod
    def backward(context: Any, upstream: Any) -> Any:
        logits, targets = context.saved_tensors

        def gradient_of(part: Any, rows: slice, create_graph: bool) -> Any:
            with torch.enable_grad(), torch.autocast(*context.autocast):
                losses = _cross_entropy(part, targets[rows], **context.options)
            return torch.autograd.grad(losses, part, upstream[rows], create_graph=create_graph)[0]

        if torch.is_grad_enabled():  # it needs the whole graph, whose sums are in another order
            context.card.warn("loss_piece_bytes", "it takes a second derivative of its loss")
            return gradient_of(logits, slice(None), True), None, None, None, None
        gradient = logits.new_empty(logits.shape)  # contiguous, as a softmax's is
        for start in range(0, len(logits), context.rows):
            rows = slice(start, start + context.rows)
            gradient[rows] = gradient_of(logits[rows].detach().requires_grad_(), rows, False)
        return gradient, None, None, None, None


def split_losses(card: CardAccess, piece_bytes: int) -> None:
    def cross_entropy(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():  # the compiler fuses it
            return original(*arguments, **keywords)
        given = _SIGNATURE.bind(*arguments, **keywords)
        given.apply_defaults()
        logits, targets, *rare, ignored, legacy, reduction, smoothing = given.args
        has_options = smoothing or any(each is not None for each in (*rare, legacy))
        if has_options or not is_plain(logits, targets):
            return original(*arguments, **keywords)
        options = {"ignore_index": ignored, "reduction": "none"}
        least = _ROWS_ALIGNED if targets.numel() == len(targets) else 1
        rows = least * max(1, piece_bytes // (4 * logits.shape[1:].numel() * least))
        losses = _RowLosses.apply(logits, targets, rows, options, card)
        if reduction == "none":
            return losses
        # PyTorch's own kernel then adds the rows up, in its own order.
        counted = torch.where(targets == ignored, -1, 0)
        nll_loss = torch.nn.functional.nll_loss
        return nll_loss(-losses[:, None], counted, ignore_index=-1, reduction=reduction)

    def is_plain(logits: Any, targets: Any) -> bool:
        """Rows of classes, or a transposed view of them, with one class for each."""
        return bool(
            card.holds(logits)
            and card.holds(targets)
            and logits.dim() > 1
            and logits.stride(1) == 1
            and (logits.is_contiguous() or not logits.storage_offset())  # a piece's alignment
            and logits.numel() * 4 > 2 * piece_bytes
            and targets.dtype is torch.int64
            and targets.shape == logits.shape[:1] + logits.shape[2:]
            and not torch._C._are_functorch_transforms_active()
            and torch.autograd.forward_ad._current_level < 0
        )

    wrap(torch.nn.functional, "cross_entropy", cross_entropy)
    # TorchScript must still find the source of the original.
    torch.nn.functional.cross_entropy.__prepare_scriptable__ = lambda: _cross_entropy
