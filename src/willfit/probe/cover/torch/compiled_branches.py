"""Notices a decision inside compiled code that follows from a number that changes, such as a step.

Compiled lines are not followed, so nothing predicts when it would turn out in another way.
"""

from __future__ import annotations

import atexit
from typing import Any

import torch

from ....protocol.records.places import Noted
from ...record.steps import Steps
from ...runtime.callers import package_of
from ...runtime.imports import ImportWatcher
from ...runtime.patching import wrap
from ...runtime.session import Session


def watch_compiled_branches(session: Session, steps: Steps, imports: ImportWatcher) -> None:
    lines: dict[str, None] = {}

    def decide(original: Any, variable: Any, *arguments: Any, **keywords: Any) -> Any:
        if _follows_a_number(variable.sym_num):
            for frame in torch._guards.TracingContext.extract_stack()[-1:]:
                if package_of(frame.filename) == "":
                    lines[f"{frame.filename}:{frame.lineno}"] = None
        return original(variable, *arguments, **keywords)

    def report() -> None:
        for line in lines if steps.has_skipped else ():
            session.write(Noted("unreached-branch", detail=line))

    def attach(tensor: Any) -> None:
        wrap(tensor.SymNodeVariable, "evaluate_expr", decide)
        atexit.register(report)

    imports.watch("torch._dynamo.variables.tensor", attach)


def _follows_a_number(value: Any) -> bool:
    """Rather than the sizes of tensors alone, which the look through the data covers."""
    node: Any = getattr(value, "node", None)
    if getattr(node, "shape_env", None) is None:
        return False
    sources = (node.shape_env.var_to_sources.get(each, ()) for each in node.expr.free_symbols)
    return any(type(each[0]).__name__ != "TensorPropertySource" for each in sources if each)
