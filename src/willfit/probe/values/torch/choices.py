"""Choices made in a model's place: the indices of argmax, topk and multinomial on guessed scores.

Rows take consecutive turns among the entries that no mask rules out. So tokens spread evenly over
experts and every class is predicted, while in a vocabulary the turns stay far from the ends, where
the token that stops generation lies.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from .cells import Cell, View
from .operators import OperatorCall

# Far from every simple fraction, since beam search lays its vocabularies end to end.
_FIRST_TURN = 0.382
_RULED_OUT = 1e4  # masks subtract at least this much


def choose(call: OperatorCall, size: Any, mode: int) -> Any:
    name, named = call.operator.name, call.operator.named(call.arguments, call.keywords)
    scores: View = named["self"]
    shape = list(scores.layout[1]) or [1]
    dim = named.get("dim", -1)
    if dim is None:
        shape, dim = [scores.count], 0
    width = shape.pop(dim)
    rows, taken = math.prod(shape), int(named.get("k") or named.get("num_samples") or 1)
    turns = torch.arange(rows * taken, device="cpu").view(rows, taken)
    allowed = None
    if type(scores.cell) is not Cell:
        values = scores.read().float()
        values = values.reshape(-1) if len(shape) != values.dim() - 1 else values.movedim(dim, -1)
        lowest = name in ("argmin", "min") or not named.get("largest", True)
        allowed = _allowed(values.reshape(rows, width), lowest)
    if allowed is None or allowed.all():
        indices = (turns + int(width * _FIRST_TURN)) % width
    else:
        indices = _among(allowed, turns, repeats=bool(named.get("replacement")))
    return indices.view(*shape, taken).movedim(-1, dim).reshape(size)


def _allowed(values: Any, lowest: bool) -> Any:
    if lowest:
        return values < values.amin(1, keepdim=True) + _RULED_OUT
    best = values.amax(1, keepdim=True)
    allowed = (values > best - _RULED_OUT) & ((values != 0) | (best <= 0))
    return allowed | ~allowed.any(1, keepdim=True)


def _among(allowed: Any, turns: Any, repeats: bool) -> Any:
    rows, taken = turns.shape
    counts = allowed.sum(1, keepdim=True)
    allowed_first = (~allowed).to(torch.uint8).argsort(dim=1, stable=True)
    if rows * taken >= allowed.shape[1]:
        # Masks that came from an earlier choice follow the turns, and would hide the same entries.
        generator = torch.Generator().manual_seed(0)
        turns = turns + torch.randint(1 << 30, (rows, 1), generator=generator, device="cpu")
    places = (turns + (counts * _FIRST_TURN).long()) % counts
    if not repeats:
        order = torch.arange(taken, device="cpu")
        places = torch.where(order < counts, places, order)
    return allowed_first.gather(1, places)
