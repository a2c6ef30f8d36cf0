"""Notices a decision inside compiled code that follows from a number that changes, such as a step.

Compiled lines are not followed, so nothing predicts when it would turn out in another way.
"""

from __future__ import annotations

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
    constants: dict[tuple[str, str], dict[float, int]] = {}  # the step at which each value came

    def decide(original: Any, variable: Any, *arguments: Any, **keywords: Any) -> Any:
        line = _own_line(torch._guards.TracingContext.extract_stack())
        if line and _follows_a_number(variable.sym_num):
            lines[line] = None
        return original(variable, *arguments, **keywords)

    def take_for_constant(
        original: Any, builder: Any, guard: Any, *arguments: Any, **keywords: Any
    ) -> Any:
        """Then the code is compiled again for each value, and a jump may pass over some."""
        line = _own_line(guard.user_stack)
        takes_name = "name" in builder.get.__code__.co_varnames[:2]  # as older releases do
        value: Any = builder.get(guard.name if takes_name else guard) if line else None
        if type(value) in (int, float):
            values = constants.setdefault((line, guard.name), {})
            # Blocks that are compiled one by one may each have their own, from the first step.
            if values.setdefault(value, steps.number) > min(values.values()):
                lines[line] = None
        return original(builder, guard, *arguments, **keywords)

    def report() -> None:
        for line in lines if steps.has_skipped else ():
            session.write(Noted("unreached-branch", detail=line))

    def attach(tensor: Any) -> None:
        wrap(tensor.SymNodeVariable, "evaluate_expr", decide)
        session.report_at_end(report)

    imports.watch("torch._dynamo.variables.tensor", attach)
    imports.watch(
        "torch._dynamo.guards",
        lambda guards: wrap(guards.GuardBuilder, "EQUALS_MATCH", take_for_constant),
    )


def _own_line(stack: Any) -> str:
    is_own = stack and package_of(stack[-1].filename) == ""
    return f"{stack[-1].filename}:{stack[-1].lineno}" if is_own else ""


def _follows_a_number(value: Any) -> bool:
    """Rather than the sizes of tensors alone, which the look through the data covers."""
    node: Any = getattr(value, "node", None)
    if getattr(node, "shape_env", None) is None:
        return False
    sources = (node.shape_env.var_to_sources.get(each, ()) for each in node.expr.free_symbols)
    return any(type(each[0]).__name__ != "TensorPropertySource" for each in sources if each)
