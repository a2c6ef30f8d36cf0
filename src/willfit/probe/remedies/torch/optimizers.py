"""Steps an optimizer over a few weights at a time, and keeps its state on the host between steps.

PyTorch's step makes temporaries as large as the whole model. In pieces, the same kernels do the
same sums.
"""

from __future__ import annotations

import weakref
from typing import Any, Callable, Iterator

import torch

from ...runtime.patching import wrap
from .card import CardAccess, quietly
from .moving.host_copies import SMALLEST_BYTES
from .moving.parked import parked_class

# Those that update each weight by itself. Another might take a norm over all of them, and so
# might a subclass.
_SEPARABLE = "ASGD Adadelta Adafactor Adagrad Adam AdamW Adamax Muon NAdam RAdam RMSprop Rprop SGD"
_KINDS = [getattr(torch.optim, name) for name in _SEPARABLE.split() if hasattr(torch.optim, name)]


def step_in_pieces(card: CardAccess, piece_bytes: int, host_bytes: int) -> None:
    parking = _Parking(card, host_bytes)

    def step(original: Callable[..., Any], optimizer: Any, closure: Any = None) -> Any:
        is_known = type(optimizer) in _KINDS and not optimizer.defaults.get("differentiable")
        if torch.compiler.is_compiling() or not is_known:
            return original(optimizer, closure)
        with torch.enable_grad():
            loss = closure() if closure else None
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        if all(_is_ordinary(card, weight) for weight in weights) and card.may_move():
            with torch.no_grad():
                step_pieces(original, optimizer)
        else:
            parking.bring(optimizer, weights)
            original(optimizer)
        return loss

    def step_pieces(original: Callable[..., Any], optimizer: Any) -> None:
        # A signal's handler or another thread may save the optimizer, which must then be whole.
        twin = object.__new__(type(optimizer))
        vars(twin).update(vars(optimizer))
        try:
            for group in optimizer.param_groups:
                for weights in _pieces(group["params"], piece_bytes):
                    twin.param_groups = [{**group, "params": weights}]
                    hosts = parking.bring(optimizer, weights)
                    original(twin)
                    parking.put_away(optimizer, weights, hosts)
        finally:
            parking.settle()
            for name in vars(twin).keys() - vars(optimizer).keys():
                setattr(optimizer, name, getattr(twin, name))

    for kind in _KINDS:
        if "step" in vars(kind):
            wrap(kind, "step", step)
    if host_bytes:
        wrap(torch.optim.Optimizer, "load_state_dict", parking.load)
        for name in "state_dict", "__getstate__":
            wrap(torch.optim.Optimizer, name, parking.save)


def _is_ordinary(card: CardAccess, weight: Any) -> bool:
    """One gradient that is sparse, or laid out unlike its weight, makes PyTorch take other kernels
    for the whole group."""
    gradient = weight.grad
    if gradient is None or not (card.holds(weight) and card.holds(gradient)):
        return gradient is None and card.holds(weight)
    axes = zip(weight.shape, weight.stride(), gradient.stride())
    return all(size == 1 or ours == theirs for size, ours, theirs in axes)


def _pieces(weights: list[Any], piece_bytes: int) -> Iterator[list[Any]]:
    piece: list[Any] = []
    size = 0
    for weight in weights:
        if weight.grad is not None:
            if piece and size + weight.nbytes > piece_bytes:
                yield piece
                piece, size = [], 0
            piece.append(weight)
            size += weight.nbytes
    if piece:
        yield piece


class _Parking:
    """Parked state is a tensor on the host, so `state_dict()` needs no card."""

    def __init__(self, card: CardAccess, most_bytes: int) -> None:
        self._card, self._most_bytes = card, most_bytes
        self._parked: Any = weakref.WeakValueDictionary()  # by id
        self._parked_bytes, self._kind = 0, parked_class(card)
        self._last_copy: Any = None

    def bring(self, optimizer: Any, weights: list[Any]) -> dict[tuple[int, str], Any]:
        """Returns the places on the host, to be used again."""
        hosts = {}
        for weight in weights:
            state = optimizer.state.get(weight, {})
            for name, value in state.items():
                if self._parked.get(id(value)) is value and value is not None:
                    hosts[id(weight), name] = value
                    brought = torch.empty_like(value, device=weight.device, pin_memory=False)
                    self._copy(value, brought, inwards=True)
                    state[name] = brought
        return hosts

    def put_away(self, optimizer: Any, weights: list[Any], hosts: dict[Any, Any]) -> None:
        for weight in weights if self._most_bytes else ():
            state = optimizer.state.get(weight, {})
            for name, value in state.items():
                host = hosts.get((id(weight), name))
                if host is None and self._is_wanted(value) and self._card.holds(value):
                    host = self._new_place(value)
                if host is not None:
                    self._copy(host, value, inwards=False)
                    state[name] = host

    def _is_wanted(self, value: Any) -> bool:
        if type(value) not in (torch.Tensor, self._kind) or value.layout is not torch.strided:
            return False
        is_whole = value.nbytes == value.untyped_storage().nbytes() >= SMALLEST_BYTES
        return is_whole and self._parked_bytes < self._most_bytes

    def _new_place(self, like: Any) -> Any:
        with quietly():
            host = torch.empty(0, dtype=like.dtype, device="cpu")
            storage = self._card.pinned(like.nbytes).untyped_storage()
            host.set_(storage, 0, like.shape, like.stride())
        host.__class__ = self._kind
        self._parked[id(host)] = host
        self._count(like.nbytes)
        weakref.finalize(host, self._count, -like.nbytes)
        return host

    def _count(self, size: int) -> None:
        self._parked_bytes += size

    def _copy(self, host: Any, tensor: Any, inwards: bool) -> None:
        with quietly():
            data = torch.empty(0, dtype=torch.uint8, device="cpu").set_(host.untyped_storage())
        self._last_copy = self._card.start_copy(
            data, tensor.untyped_storage(), inwards, "optimizer"
        )
        self._card.await_copy(self._last_copy)

    def settle(self) -> None:
        """The script may read the state next, to save it."""
        if self._last_copy is not None:
            self._last_copy.synchronize()

    def save(self, original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """From a signal's handler, this may come in the middle of a step."""
        self.settle()
        return original(*arguments, **keywords)

    def load(self, original: Callable[..., None], optimizer: Any, state_dict: Any) -> None:
        """A resumed job must not put on the card the state that has no room there."""
        base = torch.optim.Optimizer
        place = vars(base)["_process_value_according_to_param_policy"]

        def place_value(weight: Any, value: Any, *rest: Any, **more: Any) -> Any:
            if self._is_wanted(value) and value.dtype is weight.dtype and self._card.holds(weight):
                return self._new_place(value).copy_(value)
            return place.__func__(weight, value, *rest, **more)

        if type(optimizer) in _KINDS:
            base._process_value_according_to_param_policy = staticmethod(place_value)
        try:
            original(optimizer, state_dict)
        finally:
            base._process_value_according_to_param_policy = place
