"""Tells whether an `if` that a made-up value decided has kept the run from work on the card."""

import ast
import re

_USES_CARD = re.compile(
    r"\.(backward|cuda|to|generate)$|^(F|nn)\.|^torch\.(?!save|cuda\.|distributed\.|is_)|\]$"
    r"|(^|[._])(evaluate|validate|predict|unfreeze|requires_grad_)"
    r"|^tf\.(?!(compat\.v1\.)?"
    r"(print|[sS]ummary|io|gfile|train|saved_model|config|get_logger|logging|debugging|profiler)"
    r"|.*\.(save_model|clear_session)$)"
    r"|^(jnp|lax|keras\.ops)\.|^jax\.(numpy|lax|nn|random|device_put|jit|[vp]map|.*grad)"
    r"|\.(apply_gradients|train_on_batch|test_on_batch)$"
)
# A layer, a model or a compiled function.
_MAKES_CARD_CALLEE = re.compile(
    r"\bnn\.|\.(cuda|to)\(|\bkeras\.(layers|applications|Model|Sequential)\b"
    r"|\b(tf\.function|jax\.(jit|pmap))\b"
)
# Such as the loss of 0 that stands in where a mask selects nothing.
_SCALAR = re.compile(
    r"torch\.(tensor\(-?[\d.]+|(zeros|ones)\((1|\(\)|\[\]))(, \w+=[\w.']+)*\)"
    r"(\.(cuda|to)\([\w.']*\))?"
)


class Branches:
    def __init__(self, tree: ast.AST, lines_on_card: set[int]) -> None:
        """`lines_on_card` are those that were on the stack when the card was used."""
        self._lines_on_card = lines_on_card
        self._tests = {node.lineno: node for node in ast.walk(tree) if isinstance(node, ast.If)}
        self._callees_on_card = {
            ast.unparse(call.func)
            for call in ast.walk(tree)
            if isinstance(call, ast.Call) and call.lineno in lines_on_card
        } - {"print", "len", "int", "float", "str", "range", "max", "min", "round", "format"}
        self._made_for_card = {
            name
            for node in ast.walk(tree)
            if isinstance(node, ast.Assign) and _MAKES_CARD_CALLEE.search(ast.unparse(node.value))
            for name in _names(node, ast.Store)
        } | {
            node.name
            for node in ast.walk(tree)
            if isinstance(node, ast.FunctionDef)
            and any(_MAKES_CARD_CALLEE.search(ast.unparse(each)) for each in node.decorator_list)
        }

    def missed_one(self, line: int) -> bool:
        test = self._tests.get(line)
        return test is not None and (self._missed(test.body) or self._missed(test.orelse))

    def _missed(self, branch: list[ast.stmt]) -> bool:
        """Whether it looks as if it would use the card, and never did."""
        if any(_spans(node, line) for node in branch for line in self._lines_on_card):
            return False
        known = self._callees_on_card | self._made_for_card
        return any(name in known or _USES_CARD.search(name) for name in _callees(branch))


def _callees(branch: list[ast.stmt]) -> list[str]:
    calls = (node for top in branch for node in ast.walk(top) if isinstance(node, ast.Call))
    return [ast.unparse(call.func) for call in calls if not _SCALAR.fullmatch(ast.unparse(call))]


def _spans(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def _names(node: ast.AST, context: type) -> set[str]:
    return {
        ast.unparse(part)
        for part in ast.walk(node)
        if isinstance(part, ast.Name | ast.Attribute) and isinstance(part.ctx, context)
    }
