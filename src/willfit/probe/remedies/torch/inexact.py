"""The remedies that change the numbers. None is applied unless the user names it."""

from __future__ import annotations

import inspect
from typing import Any, Callable

import torch

from ...runtime.patching import wrap
from .calls import Arguments, Forward, Keywords, around_modules
from .card import CardAccess

_SHARED_OPTIONS = ("params", "lr", "betas", "eps", "weight_decay")
_LACKING_OPTIONS = ("amsgrad", "maximize", "capturable", "differentiable")


def compute_in_16_bits(card: CardAccess) -> None:
    """bfloat16 needs no loss scaling. Results are widened, as the script's own code expects."""

    def widen(value: Any) -> Any:
        is_narrow = isinstance(value, torch.Tensor) and value.dtype is torch.bfloat16
        return value.float() if is_narrow else value

    def call(
        name: str, forward: Forward, module: Any, arguments: Arguments, keywords: Keywords
    ) -> Any:
        weight = None if torch.is_autocast_enabled(card.type) else next(module.parameters(), None)
        if "." in name or weight is None or weight.dtype is not torch.float32:
            return forward(module, *arguments, **keywords)
        with torch.autocast(card.type, torch.bfloat16):
            output = forward(module, *arguments, **keywords)
        return torch.utils._pytree.tree_map(widen, output)

    around_modules(call)


def use_8_bit_adam(card: CardAccess) -> None:
    """From bitsandbytes, which the job's environment must have."""
    signatures = {kind: inspect.signature(kind) for kind in (torch.optim.Adam, torch.optim.AdamW)}

    def make(kind: type, *arguments: Any, **keywords: Any) -> Any:
        if kind not in signatures or not (arguments or keywords):  # a subclass, or a pickle
            return object.__new__(kind)
        import bitsandbytes

        given = signatures[kind].bind(*arguments, **keywords)
        given.apply_defaults()
        options = {name: given.arguments[name] for name in _SHARED_OPTIONS}
        optimizer = getattr(bitsandbytes.optim, f"{kind.__name__}8bit")(**options)
        others = {name: value for name, value in given.arguments.items() if name not in options}

        def require_same_algorithm(made: Any, *call: object) -> None:
            for group in made.param_groups:
                difference = _difference(kind, {**others, **group})
                if difference:
                    card.refuse("eight_bit_optimizer", f"bitsandbytes' Adam {difference}")

        require_same_algorithm(optimizer)
        optimizer.register_step_pre_hook(require_same_algorithm)  # groups can be changed or added
        return optimizer

    for kind in signatures:
        kind.__new__ = staticmethod(make)


def _difference(kind: type, options: dict[str, Any]) -> str:
    is_decoupled = kind is torch.optim.AdamW or options.get("decoupled_weight_decay")
    if options["weight_decay"] and not is_decoupled:
        return "would take `weight_decay` as AdamW does"
    return next((f"has no `{name}`" for name in _LACKING_OPTIONS if options.get(name)), "")


def freeze_first(share: float) -> None:
    """Of each optimizer's weights, by size, in the order in which it is given them."""

    def made(original: Callable[..., None], optimizer: Any, *rest: Any, **more: Any) -> None:
        original(optimizer, *rest, **more)
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        left = share * sum(weight.numel() for weight in weights)
        for weight in weights[:-1]:
            if left > 0:
                weight.requires_grad_(False)
            left -= weight.numel()

    wrap(torch.optim.Optimizer, "__init__", made)
