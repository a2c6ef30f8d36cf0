"""Reads and changes a running frame without prolonging the life of anything in it."""

from __future__ import annotations

import ctypes
import dis
import re
import sys
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, Iterator, NamedTuple

_WORD = ctypes.sizeof(ctypes.c_void_p)
_ENDS_FLOW = ("RETURN", "RAISE", "RERAISE", "JUMP_ABSOLUTE", "JUMP_FORWARD", "JUMP_BACKWARD")
# Python 3.7 gives only an instruction's largest effect. These are on the way with no exception.
_HAS_JUMP_EFFECTS = sys.hexversion >= 0x03080000
_HANDLERS = {"SETUP_EXCEPT": 0, "SETUP_FINALLY": 0, "SETUP_WITH": 1}
_OLD_EFFECTS = {
    **_HANDLERS,
    **{"WITH_CLEANUP_START": 1, "WITH_CLEANUP_FINISH": -2, "END_FINALLY": -1},
    **{"JUMP_IF_TRUE_OR_POP": -1, "JUMP_IF_FALSE_OR_POP": -1, "EXTENDED_ARG": 0, "NOP": 0},
}


@contextmanager
def variables_of(frame: FrameType) -> Iterator[Any]:
    """Before Python 3.13 these are a copy, which must be written back and then emptied."""
    names = frame.f_locals
    try:
        yield names
    finally:
        if sys.version_info < (3, 13) and names is not frame.f_globals:
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
            # Up to 3.10 tracing renews the copy at each line, and unbinds whatever it lacks.
            if sys.version_info >= (3, 11) and frame.f_code.co_flags & 1:
                names.clear()


def loop_iterator(frame: FrameType, header: range) -> Any:
    """Of the `for` on these lines, which the frame must be inside. None if it is out of reach.

    It has no name, and lies on the interpreter's stack.
    """
    return stack_entry(frame, _depth_of_loop(frame.f_code, header))


def replace_loop_iterator(frame: FrameType, header: range, iterator: Any) -> None:
    """Only from a trace function, as the frame comes back to the loop's header."""
    replace_stack_entry(frame, _depth_of_loop(frame.f_code, header), iterator)


def stack_entry(frame: FrameType, depth: int | None) -> Any:
    slot = _slot(frame, depth)
    if slot is None:
        return None
    return ctypes.cast(_word(slot) & ~3, ctypes.py_object).value  # low bits tag it from 3.14


def replace_stack_entry(frame: FrameType, depth: int | None, value: Any) -> None:
    slot, old = _slot(frame, depth), stack_entry(frame, depth)
    if slot is not None:
        is_owned = not _word(slot) & 1
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
        is_tagged = sys.version_info >= (3, 14) and isinstance(value, (bool, type(None)))
        ctypes.c_size_t.from_address(slot).value = id(value) | is_tagged
        if is_owned:
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(old))


def _slot(frame: FrameType, depth: int | None) -> int | None:
    offset = _offset_of_slots()
    if depth is None or offset is None:
        return None
    return _slots(frame, offset) + (_named_slots(frame.f_code) + depth) * _WORD


def _word(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def frame_data(frame: FrameType) -> int:
    """From Python 3.11 the interpreter keeps that apart from the object."""
    return _word(id(frame) + 3 * _WORD) if sys.version_info >= (3, 11) else id(frame)


def first_variable_of(frame: FrameType) -> int | None:
    """Its address, or None if the layout of frames is unknown."""
    offset = _offset_of_slots()
    return None if offset is None else _slots(frame, offset)


def _slots(frame: FrameType, offset: int) -> int:
    return frame_data(frame) + offset * _WORD


def _named_slots(code: CodeType) -> int:
    cells = len(code.co_cellvars)
    if sys.version_info >= (3, 11):
        cells = len(set(code.co_cellvars) - set(code.co_varnames))
    return code.co_nlocals + cells + len(code.co_freevars)


@lru_cache(maxsize=None)
def _offset_of_slots() -> int | None:
    """Found by trial in a frame whose iterator is known, so an unknown layout is never read."""
    if sys.implementation.name != "cpython" or sys.version_info >= (3, 15):
        return None
    first, iterator, frame = object(), iter(range(1)), sys._getframe()
    try:
        for _ in iterator:
            line = frame.f_lineno - 1
            depth = _depth_of_loop(frame.f_code, range(line, line + 1))
            for offset in range(64):
                start = _slots(frame, offset)
                if depth is not None and _word(start) & ~3 == id(first):
                    found = _word(start + (_named_slots(frame.f_code) + depth) * _WORD)
                    return offset if found & ~3 == id(iterator) else None
        return None
    finally:
        del frame


class Choice(NamedTuple):
    """A conditional jump, which tests the entry at this depth of the stack."""

    line: int
    depth: int
    tests_none: bool  # then "true" means that the entry is not None
    keeps_entry: bool  # as the value of `a or b`
    lines: tuple[int, int]  # where it goes on if the entry is false, and if it is true


@lru_cache(maxsize=None)
def choices_in(code: CodeType) -> dict[int, Choice]:
    """By the offset at which a trace function hears of each."""
    instructions, lines, depths = _layout(code)
    index_of = {instruction.offset: index for index, instruction in enumerate(instructions)}
    choices = {}

    def line_reached(index: int) -> int:
        """A bare jump may have the line of whatever stands before it."""
        for _ in range(8):
            if re.match("JUMP_(FORWARD|BACKWARD|ABSOLUTE)", instructions[index].opname):
                index = index_of[instructions[index].argval]
            elif instructions[index].opname in ("EXTENDED_ARG", "NOT_TAKEN", "POP_TOP"):
                index += 1
        return lines[index]

    for index, instruction in enumerate(instructions):
        kind = re.search(r"JUMP_\w*IF_(TRUE|FALSE|NOT_NONE|NONE)", instruction.opname)
        if kind and index in depths and _offset_of_slots() is not None:
            ways = line_reached(index + 1), line_reached(index_of[instruction.argval])
            ways = ways if kind[1] in ("TRUE", "NOT_NONE") else ways[::-1]
            first = index - (instructions[index - 1].opname == "EXTENDED_ARG")
            keeps = "OR_POP" in instruction.opname
            choice = Choice(lines[index], depths[index] - 1, "NONE" in kind[1], keeps, ways)
            choices[instructions[first].offset] = choice
    return choices


@lru_cache(maxsize=None)
def _depth_of_loop(code: CodeType, header: range) -> int | None:
    instructions, lines, depths = _layout(code)
    # A comprehension in the header has a loop of its own, which comes first.
    loops = [
        i for i in sorted(depths) if instructions[i].opname == "FOR_ITER" and lines[i] in header
    ]
    return depths[loops[-1]] - 1 if loops else None


def _layout(code: CodeType) -> tuple[list[dis.Instruction], list[int], dict[int, int]]:
    """With the line of each, and the stack's depth before those that no exception leads to."""
    instructions = list(dis.get_instructions(code))
    index_of = {instruction.offset: index for index, instruction in enumerate(instructions)}
    starts, line, lines = dict(dis.findlinestarts(code)), 0, []
    for instruction in instructions:
        line = starts.get(instruction.offset) or line
        lines.append(line)
    # Before 3.13 a generator's first instructions pop a value that none of them is said to push.
    is_resumed = instructions[0].opname == "GEN_START" or (
        sys.version_info < (3, 13) and any(i.opname == "RETURN_GENERATOR" for i in instructions)
    )
    depths, pending = {}, [(0, int(is_resumed))]
    while pending:
        index, depth = pending.pop()
        if index in depths or index >= len(instructions):
            continue
        depths[index], instruction = depth, instructions[index]
        jumps = instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs
        if jumps and (_HAS_JUMP_EFFECTS or instruction.opname not in _HANDLERS):
            pending.append((index_of[instruction.argval], depth + _effect(instruction, jump=True)))
        if (
            not instruction.opname.startswith(_ENDS_FLOW)
            or instruction.opname == "RETURN_GENERATOR"
        ):
            pending.append((index + 1, depth + _effect(instruction, jump=False)))
    return instructions, lines, depths


def _effect(instruction: dis.Instruction, jump: bool) -> int:
    if _HAS_JUMP_EFFECTS:
        return dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)
    if jump and instruction.opname == "FOR_ITER":
        return -1
    if not jump and instruction.opname in _OLD_EFFECTS:
        return _OLD_EFFECTS[instruction.opname]
    return dis.stack_effect(instruction.opcode, instruction.arg)
