"""Finds a line that may treat a rank which was not run otherwise than those that were."""

import ast
import os
import re
from collections.abc import Iterator
from itertools import islice

from willfit.formats.capture import Note, Stage
from willfit.sources.frames import parse_file

# Such as `local_rank`, `dist.get_rank()` and `os.environ["RANK"]`, but not a matrix's.
_RANK = re.compile(r"(?<!lora_)(?<!low_)(?<!matrix_)(?<![a-z])rank(?![a-z])|process_index", re.I)
# These differ between ranks 0 and 1, so each side of a test of them has been run.
_OWN_RANK = re.compile(r"(^|[.'(])(local_|global_)?(rank|process_index)\b|get_rank\(\)", re.I)
_BELOW_WORLD = re.compile(r" (<|>=) [\w.]*(world|world_size|device_count)(\(\))?$", re.I)
_FIRST_OR_NONE = (0, -1, "0", "-1", None)


def note_rank_tests(stages: list[Stage]) -> None:
    for stage in stages:
        if stage.rank and stage.rank.stands_for > 1 and not stage.is_aside:
            lines = _rank_tests([each for each in stages if each.is_peer_of(stage)])
            stage.notes += [Note("tests-rank", detail=line) for line in islice(lines, 1)]


def _rank_tests(peers: list[Stage]) -> Iterator[str]:
    """In the user's own files, as far as they were on the stack."""
    lines: dict[str, set[int]] = {}
    for frame in (frame for each in peers for frame in each.frames if not frame.package):
        lines.setdefault(frame.file, set()).add(frame.line)
    for file, on_card in lines.items():
        for node in ast.walk(parse_file(file)):
            is_missed = isinstance(node, ast.If) and _may_hide_work(node, on_card)
            if isinstance(node, ast.expr | ast.stmt) and (is_missed or _singles_out(node)):
                yield f"{os.path.basename(file)}:{node.lineno}"


def _is_rank(node: ast.expr) -> bool:
    return bool(_RANK.search(ast.unparse(node)))


def _may_hide_work(node: ast.If, on_card: set[int]) -> bool:
    """A test of a coordinate, such as `dp_rank == 0`, can go one way in both the ranks that ran."""
    test = node.test
    if not (
        isinstance(test, ast.Compare) and _is_rank(test.left) and _is_first(test.comparators[0])
    ):
        return False
    is_first = isinstance(test.ops[0], ast.Eq | ast.In | ast.LtE)
    parts = [part for top in (node.orelse if is_first else node.body) for part in ast.walk(top)]
    calls = [ast.unparse(part.func) for part in parts if isinstance(part, ast.Call)]
    has_run = any(getattr(part, "lineno", 0) in on_card for part in parts)
    return bool(set(calls) - {"print"}) and not (
        has_run or _OWN_RANK.search(ast.unparse(test.left))
    )


def _singles_out(node: ast.AST) -> bool:
    """A look-up by rank, or a comparison of it with anything but the first or their number."""
    if isinstance(node, ast.Subscript):
        return isinstance(node.slice, ast.Name | ast.Attribute | ast.Call) and _is_rank(node.slice)
    if not isinstance(node, ast.Compare) or _BELOW_WORLD.search(ast.unparse(node)):
        return False
    sides = [node.left, *node.comparators]
    ranks = [side for side in sides if _is_rank(side) and not isinstance(side, ast.Constant)]
    return bool(ranks) and not any(map(_is_first, sides))


def _is_first(node: ast.expr) -> bool:
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError):
        return False
    values = value if isinstance(value, list | tuple | set) else [value]
    return all(each in _FIRST_OR_NONE for each in values)
