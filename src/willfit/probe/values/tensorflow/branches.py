"""Notices a branch of a graph that would do real work, waits for a variable, and is never taken.

XLA plans for both branches, so this matters only where TensorFlow runs the graph itself.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ....protocol.kinds import NoteKind
from ....protocol.packages import installed_package
from ....protocol.records.places import Noted
from ...record.tensorflow.graphs import trace_of
from ...record.tensorflow.recorder import TensorFlowRecorder
from ..arrays.contents import MadeUp, Value, elements_in

_MANY_ELEMENTS = 1 << 16
_FREE = ("Placeholder", "Identity", "FakeParam", "ReadVariableOp", "Const", "Optional", "Switch")
_MOST_ANCESTORS = 500


class _Decision(NamedTuple):
    line: str
    by_weights: bool
    untaken: set[bool]  # of its heavy branches


class Branches:
    def __init__(self, recorder: TensorFlowRecorder) -> None:
        self._recorder = recorder
        self._by_switch: dict[tuple[int, str], _Decision | None] = {}
        self._by_test: dict[tuple[int, str], _Decision | None] = {}
        recorder.session.report_at_end(self._report)

    def decided(self, switch: str, test: Value) -> None:
        call = self._recorder.call
        if call is None:
            return
        key = id(call.graph), switch
        if key not in self._by_switch:
            self._by_switch[key] = self._choice_of(call.graph, switch)
        choice = self._by_switch[key]
        if choice:
            choice.untaken.discard(bool(test.fill if isinstance(test, MadeUp) else test.all()))

    def _choice_of(self, graph: Any, switch: str) -> _Decision | None:
        """A conditional is one operation that is lowered to switches or, in TensorFlow 1, many."""
        operation = self._recorder.graphs.operation(graph, switch.partition("/switch_pred/")[0])
        if operation is None or operation.type not in ("If", "StatelessIf", "Switch"):
            return None
        test = operation.inputs[operation.type == "Switch"].op
        key = id(graph), test.name if operation.type == "Switch" else operation.name
        if key not in self._by_test:
            self._by_test[key] = self._decision_of(operation, test)
        return self._by_test[key]

    def _decision_of(self, operation: Any, test: Any) -> _Decision | None:
        variables = _variables_behind(test)
        trace = trace_of(test if operation.type == "Switch" else operation)
        lines = [f"{file}:{line}" for file, line, _ in trace if not installed_package(file)]
        if not variables or not lines:
            return None
        heavy = {way for way in (True, False) if _is_heavy(self._branch(operation, test, way))}
        return _Decision(lines[0], any(kind.is_floating for kind in variables), heavy)

    def _branch(self, operation: Any, test: Any, way: bool) -> list[Any]:
        if operation.type == "Switch":
            contexts = [(op, op._control_flow_context) for op in test.graph.get_operations()]
            return [
                op
                for op, context in contexts
                if getattr(context, "branch", None) == way and context.pred.op is test
            ]
        function = operation.get_attr("then_branch" if way else "else_branch").name
        graph = self._recorder.graphs.of_function(function)
        members = self._recorder.graphs.family(graph) if graph else ()
        return [op for member in members for op in member.get_operations()]

    def _report(self) -> None:
        for line, by_weights, untaken in filter(None, self._by_test.values()):
            if untaken and (by_weights or self._recorder.steps.has_skipped):
                kind: NoteKind = "missed-branch" if by_weights else "unreached-branch"
                self._recorder.session.write(Noted(kind, detail=line))


def _variables_behind(operation: Any) -> list[Any]:
    """Their types. A test for finite numbers is taken to pass, and a shape has no values."""
    pending, seen, found = [operation], {operation}, []
    while pending and len(seen) < _MOST_ANCESTORS:
        operation = pending.pop(0)
        if operation.type in ("ReadVariableOp", "VariableV2"):
            found.append(operation.outputs[0].dtype)
        elif operation.type not in ("IsFinite", "IsNan", "IsInf", "Shape", "Size", "Rank"):
            earlier = {tensor.op for tensor in operation.inputs} - seen
            seen |= earlier
            pending += earlier
    return found


def _is_heavy(operations: list[Any]) -> bool:
    if any(operation.type == "Assert" for operation in operations):
        return False
    shapes = (t.shape for op in operations if not op.type.startswith(_FREE) for t in op.outputs)
    return any(
        not shape.is_fully_defined() or elements_in(tuple(shape.as_list())) >= _MANY_ELEMENTS
        for shape in shapes
    )
