"""Finds the constants in a Python file: `BATCH_SIZE = 64`, `batch_size=32` and their like."""

import ast
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate

from willfit.fixes.settings.literals import FileEntry
from willfit.fixes.settings.text_files import TextFile, lines_of

_DEFINES_FLAG = re.compile(r"add_argument|add|option|DEFINE_\w+")
_LOOKS_UP = ("get", "getenv", "getattr", "pop", "setdefault")  # a name, and then its default
_SIMPLE = re.compile(r"""[\w.+-]+|'[^'\\\n]*'|"[^"\\\n]*\"""")
_MOST_ALIKE = 4
# Calls that are usually given a setting by its place: the place, its name, and how it is written.
_BY_PLACE = {
    "batch": (0, "batch_size", r"\d+"),
    "padded_batch": (0, "batch_size", r"\d+"),
    "DataLoader": (1, "batch_size", r"\d+"),
    "fit": (2, "batch_size", r"\d+"),
    "compile": (0, "optimizer", r"(?i)'(adamw?|rmsprop)'"),
}

# A name, its value, whether that is a default, and whether it is local.
NamedValue = tuple[str, ast.expr, bool, bool]


def parse_python(file: TextFile) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(_readable(file.text))
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # perhaps a newer Python's
        return ast.parse("")


def _readable(text: str) -> str:
    return re.sub("[\ud800-\udfff]", "_", text)  # the bytes of another encoding


def product_in(text: str) -> int:
    """Such as `5 * 8`, or else 0."""
    is_product = re.fullmatch(r"\d{1,9}( *\* *\d{1,9}){1,3}", text, re.ASCII)
    return math.prod(map(int, text.split("*"))) if is_product else 0


def index_in(file: TextFile, line: int, column: int) -> int:
    """Of a node's place, whose column counts bytes."""
    lines, starts = _lines_and_starts(file)
    return starts[line - 1] + len(lines[line - 1].encode()[:column].decode())


@lru_cache(maxsize=1)
def _lines_and_starts(file: TextFile) -> tuple[list[str], list[int]]:
    lines = lines_of(_readable(file.text))
    return lines, [0, *accumulate(map(len, lines))]


def constant_entries(file: TextFile) -> Iterator[FileEntry]:
    pending: list[tuple[ast.AST, bool]] = [(parse_python(file), False)]
    while pending:
        node, is_inside = pending.pop()
        for name, value, is_default, is_local in _named_values(node, is_inside):
            for part in _constants_in(value):
                start = index_in(file, part.lineno, part.col_offset)
                end = index_in(file, part.end_lineno or 0, part.end_col_offset or 0)
                if _SIMPLE.fullmatch(text := file.text[start:end]) or product_in(text):
                    yield FileEntry(name, start, end, is_default, is_local)
        is_inside |= isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.For | ast.While)
        pending += [(child, is_inside) for child in reversed(list(ast.iter_child_nodes(node)))]


def _named_values(node: ast.AST, is_inside: bool) -> Iterator[NamedValue]:
    if isinstance(node, ast.Assign):
        for target in node.targets:
            pairs = [(target, node.value)]
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                pairs = list(zip(target.elts, node.value.elts, strict=False))
            yield from ((name_of(t), value, False, is_inside) for t, value in pairs if name_of(t))
    elif isinstance(node, ast.AnnAssign) and node.value and name_of(node.target):
        yield name_of(node.target), _default_in(node.value), True, is_inside
    elif isinstance(node, ast.Call):
        yield from _in_call(node)
    elif isinstance(node, ast.Dict):
        for key, value in zip(node.keys, node.values, strict=True):
            if isinstance(key, ast.Constant) and isinstance(key.value, str):
                yield key.value, value, False, is_inside
    elif isinstance(node, ast.arguments):
        positional = zip(reversed(node.args), reversed(node.defaults), strict=False)
        for argument, default in (
            *positional,
            *zip(node.kwonlyargs, node.kw_defaults, strict=True),
        ):
            if default:
                yield argument.arg, default, True, True


def _in_call(call: ast.Call) -> Iterator[NamedValue]:
    words = [word.value for word in call.args if isinstance(word, ast.Constant)]
    flags = [word for word in words if isinstance(word, str) and word.startswith("--")]
    if flags and _DEFINES_FLAG.fullmatch(name_of(call.func)):
        yield flags[0][2:].replace("-", "_"), _default_in(call), True, False
    elif name_of(call.func).startswith("DEFINE_") and words and len(call.args) > 1:
        yield str(words[0]), call.args[1], True, False
    elif name_of(call.func) in _LOOKS_UP and len(call.args) > 1:
        key, default = call.args[-2:]
        if isinstance(key, ast.Constant) and isinstance(key.value, str):
            yield key.value, default, True, True
    else:
        yield from ((word.arg, word.value, False, True) for word in call.keywords if word.arg)
        yield from _by_place(call)


def _by_place(call: ast.Call) -> Iterator[NamedValue]:
    place, name, spelling = _BY_PLACE.get(name_of(call.func), (len(call.args), "", ""))
    is_sure = not any(isinstance(each, ast.Starred) for each in call.args[:place])
    for value in call.args[place : place + 1] if is_sure else ():
        if isinstance(value, ast.Constant) and re.fullmatch(spelling, repr(value.value)):
            yield name, value, False, True


def _default_in(value: ast.expr) -> ast.expr:
    keywords = value.keywords if isinstance(value, ast.Call) else []
    return next((keyword.value for keyword in keywords if keyword.arg == "default"), value)


def name_of(node: ast.AST) -> str:
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        return node.slice.value if isinstance(node.slice.value, str) else ""
    return node.id if isinstance(node, ast.Name) else str(getattr(node, "attr", ""))


def _constants_in(value: ast.expr) -> Sequence[ast.expr]:
    """Itself; or, in a pair of equal numbers such as an image's sides, both."""
    if isinstance(value, ast.UnaryOp) and ast.unparse(value) == "-1":  # for "not set"
        return [value]
    if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Mult):
        return [value]
    parts = value.elts if isinstance(value, ast.Tuple | ast.List) else [value]
    constants = [part for part in parts if isinstance(part, ast.Constant)]
    kinds = (bool, int, float, str) if parts == [value] else (int,)
    is_one = len(constants) == len(parts) <= _MOST_ALIKE and len({c.value for c in constants}) == 1
    return constants if is_one and type(constants[0].value) in kinds else []
