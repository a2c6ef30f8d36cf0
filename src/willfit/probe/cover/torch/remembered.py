"""Answers a call of a module from memory, and makes it after all if the real job would show it."""

from __future__ import annotations

import weakref
from contextlib import ExitStack
from typing import Any, Hashable

import torch
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

Tensor = torch.Tensor
_PLAIN = (int, float, str, type(None), torch.dtype, torch.device)
_native: Any = torch._C


class UnknownCallError(Exception):
    """It takes or gives something that may have a state, or values that matter."""


def describe(value: Any) -> Hashable:
    if type(value) in (Tensor, torch.nn.Parameter) and value.layout is torch.strided:
        return value.shape, value.stride(), value.dtype, value.device, value.requires_grad
    if isinstance(value, (tuple, list)):
        return tuple(map(describe, value))
    if type(value) is dict:
        return tuple(value), describe(list(value.values()))
    if not isinstance(value, _PLAIN):
        raise UnknownCallError
    return value


class RememberedResult:
    """What a real call gave. `size` and `blocks` are what it left on the card."""

    def __init__(
        self, module: Any, result: Any, inputs: Any, size: int, blocks: int, requests: int
    ) -> None:
        self.module, self.requests = weakref.ref(module), requests
        leaves, self.structure = tree_flatten(result)
        self.leaves = list(map(describe, leaves))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        given = {each.data_ptr() for each in tree_flatten(inputs)[0] if isinstance(each, Tensor)}
        self.has_graph = any(each.requires_grad for each in tensors)
        self.saved_bytes = max(0, size - sum(each.nbytes for each in tensors)) * self.has_graph
        keeps = blocks > len(tensors) and not (self.has_graph or torch.is_autocast_enabled())
        is_new = all(
            t.is_cuda and t.is_floating_point() and t.data_ptr() not in given for t in tensors
        )
        if keeps or not (tensors and is_new) or any(map(_has_hooks, module.modules())):
            raise UnknownCallError

    def tensors(self) -> list[Any]:
        kinds = [leaf for leaf in self.leaves if type(leaf) is tuple]
        return [torch.empty_strided(k[0], k[1], dtype=k[2], device=k[3]) for k in kinds]

    def rebuilt(self, tensors: Any) -> Any:
        each = iter(tensors)
        leaves = [next(each) if type(leaf) is tuple else leaf for leaf in self.leaves]
        return tree_unflatten(leaves, self.structure)


def _has_hooks(module: Any) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


class _DeferredCall:
    """One that was answered from memory. It lives for as long as its saved tensors would."""

    def __init__(self, deferred: DeferredWork, answer: RememberedResult, inputs: Any) -> None:
        self.deferred, self.answer, self.inputs = deferred, answer, inputs
        self.keys = (
            _native._dispatch_tls_local_include_set(),
            _native._dispatch_tls_local_exclude_set(),
        )
        self.autocast = torch.get_autocast_dtype("cuda"), torch.is_autocast_enabled()
        self.outputs: list[weakref.ref[Any]] = []
        # Once it is made: the end of its own graph, and the gradients that go in and come out.
        self.root: Any = None
        self._of_results: list[Any] = []
        self._of_inputs: list[Any] = []

    def make(self, call_module: Any) -> None:
        with ExitStack() as stack:
            stack.enter_context(_native._ForceDispatchKeyGuard(*self.keys))
            stack.enter_context(torch.enable_grad())
            stack.enter_context(torch.autocast("cuda", *self.autocast))
            inputs = tree_map_only(Tensor, self._cut_off, self.inputs)
            results = _tensors_in(call_module(self.answer.module(), *inputs[0], **inputs[1]))
            for stand_in, result in zip((output() for output in self.outputs), results):
                if stand_in is not None:
                    stand_in.data = result.detach()
            self.root = _Root.apply(self._of_results, *results)
        self.inputs = None

    def _cut_off(self, tensor: Any) -> Any:
        """From the script's graph. A leaf would be kept until backward, unlike the real input."""
        self._of_inputs.append(None)
        if not tensor.requires_grad:
            return tensor
        place = self._of_inputs, len(self._of_inputs) - 1
        return _Input.apply(place, self.deferred.anchor, tensor.detach())

    def backward(self, gradients: Any) -> list[Any]:
        if self.root is None:
            self.deferred.give_gradients(self.answer.module())
            return [
                torch.empty_like(t) if t.requires_grad else None for t in _tensors_in(self.inputs)
            ]
        self._of_results[:] = gradients
        torch.autograd.backward(self.root, torch.empty_like(self.root))
        found, self._of_inputs[:] = self._of_inputs[:], [None] * len(self._of_inputs)
        return found


class _Input(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, place: Any, anchor: Any, tensor: Any) -> Any:
        context.place = place
        context.set_materialize_grads(False)
        return tensor.detach()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        gradients, index = context.place
        gradients[index] = gradient
        return None, None, None


class _Root(torch.autograd.Function):  # type: ignore[misc]
    """Leads to a call's results without keeping them."""

    @staticmethod
    def forward(context: Any, gradients: list[Any], *results: Any) -> Any:
        context.gradients = gradients
        return results[0].new_empty(0)

    @staticmethod
    def backward(context: Any, _: Any) -> Any:
        pairs = zip(context.gradients, context.needs_input_grad[1:])
        found = [gradient if is_wanted else None for gradient, is_wanted in pairs]
        context.gradients.clear()
        return (None, *found)


def _tensors_in(value: Any) -> list[Any]:
    if isinstance(value, (tuple, list, dict)):
        parts = value.values() if isinstance(value, dict) else value
        return [tensor for part in parts for tensor in _tensors_in(part)]
    return [value] if isinstance(value, Tensor) else []


class _StandIn(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, call: _DeferredCall, *inputs: Any) -> Any:
        token, outputs = torch.empty(0, device="cpu"), call.answer.tensors()
        token.call = call
        context.save_for_backward(token)
        context.set_materialize_grads(False)
        kinds = [leaf for leaf in call.answer.leaves if type(leaf) is tuple]
        context.mark_non_differentiable(*[t for t, kind in zip(outputs, kinds) if not kind[4]])
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        torch.empty(1, device="cuda")  # the recorder knows a backward pass by its allocations
        return (None, None, *context.saved_tensors[0].call.backward(gradients))


class DeferredWork:
    """How the card differs, during scouting, from the real job's."""

    def __init__(self, call_module: Any) -> None:
        self._call_module = call_module
        self.anchor = torch.empty(0, device="cpu", requires_grad=True)
        self._unmade: weakref.WeakValueDictionary[int, _DeferredCall] = (
            weakref.WeakValueDictionary()
        )
        self._calls = 0
        self._weights: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
        self._trained: set[int] = set()  # the weights that real steps gave a gradient
        # Gradients are made once, and handed out again after each zero_grad().
        self._gradients: dict[int, tuple[list[Any], list[Any], int]] = {}

    def weights_of(self, module: Any) -> list[Any]:
        if module not in self._weights:
            self._weights[module] = list(module.parameters())
        return self._weights[module]

    def answer(self, answer: RememberedResult, arguments: Any, keywords: Any) -> Any:
        if not answer.has_graph:
            return answer.rebuilt(answer.tensors())
        self._calls += 1
        call = self._unmade[self._calls] = _DeferredCall(self, answer, (arguments, keywords))
        outputs = _StandIn.apply(call, self.anchor, *_tensors_in(call.inputs))
        call.outputs = list(map(weakref.ref, outputs))
        return answer.rebuilt(outputs)

    def note_gradients(self) -> None:
        weights = (weight for each in self._weights.values() for weight in each)
        self._trained.update(id(weight) for weight in weights if weight.grad is not None)

    def give_gradients(self, module: Any) -> None:
        if id(module) not in self._gradients:
            weights = self.weights_of(module)
            weights = [each for each in weights if id(each) in self._trained and each.requires_grad]
            made = [torch.empty_like(w) if w.grad is None else w.grad for w in weights]
            self._gradients[id(module)] = weights, made, sum(each.nbytes for each in made)
        for weight, gradient in zip(*self._gradients[id(module)][:2]):
            if weight.grad is None:
                weight.grad = gradient

    def balance(self) -> int:
        """The bytes that the real job would have more."""
        spare = sum(size for w, _, size in self._gradients.values() if w and w[0].grad is None)
        return sum(call.answer.saved_bytes for call in list(self._unmade.values())) - spare

    def drop_spare_gradients(self) -> list[int]:
        """Returns where the others lie."""
        weights = [weight for each, _, _ in self._gradients.values() for weight in each]
        self._gradients.clear()
        return [weight.grad.data_ptr() for weight in weights if weight.grad is not None]

    def settle(self) -> None:
        calls = list(self._unmade.values())
        self._unmade.clear()
        for call in calls:
            call.make(self._call_module)

    def forget(self) -> None:
        self._weights.clear()
