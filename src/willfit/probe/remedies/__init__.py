"""Applies a plan to whichever framework the script imports."""

from __future__ import annotations

import os
import sys
from typing import Any, Callable

from ...protocol.settings import PlanSettings
from ..runtime.imports import ImportWatcher
from .pools import widen_pools

REFUSED = 2


def apply_plan(plan: PlanSettings, imports: ImportWatcher, make_card: Callable[[], Any]) -> None:
    def remedy_torch(torch: Any) -> None:
        from .torch import apply

        _require_version(plan, "torch", str(torch.__version__))
        apply(plan.remedies, make_card())

    def remedy_keras(keras: Any) -> None:
        if plan.remedies.keras_batch_pieces or plan.remedies.keras_recompute_share:
            from .keras import apply

            apply(plan.remedies)

    widen_pools(plan.remedies)
    imports.watch("torch", remedy_torch)
    imports.watch("keras", remedy_keras)
    for name in "tensorflow", "jax":
        imports.watch(name, lambda it: _require_version(plan, it.__name__, it.__version__))


def _require_version(plan: PlanSettings, name: str, version: str) -> None:
    """Only the job's own interpreter knows which it has."""
    planned = plan.frameworks.get(name, version)
    if planned.partition("+")[0] != version.partition("+")[0]:
        sys.stderr.write(
            f"willfit: The plan was made with {name} {planned}, and the job has {version}. "
            "Make it again with `willfit fix -o FILE -- COMMAND`.\n"
        )
        sys.stderr.flush()
        os._exit(REFUSED)
