"""Records of where a program gets its settings from, for `fix`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Union

from ..literal import Literal

Value = Union[bool, int, float, str]
FlagStyle = Literal["spaced", "joined", "switch"]  # `--size 8`, `--size=8` or `--amp`


class Flag(NamedTuple):
    """Part of a `Parser`."""

    name: str
    value: Value | None
    spellings: list[str]  # for a switch, those that turn it on
    style: FlagStyle
    repeats: int  # how many times the value is given
    choices: list[Value]
    off: Sequence[str] = ()
    default: bool = False  # of a switch


class Parser(NamedTuple):
    kind: str
    flags: list[Flag]
    arguments: list[str]  # sys.argv
    words: int  # how many of the last of those it was given
    is_last: bool  # no subcommand or other program takes the words that follow


class ConfigRead(NamedTuple):
    path: str


class DefaultKey(NamedTuple):
    """What a config held once the job had begun, whether or not its file says so."""

    path: str
    keys: list[str]  # from the outermost
    value: Value


class DefaultKeyword(NamedTuple):
    """A parameter of a library's class that this file calls."""

    path: str
    callee: str  # as the file spells it
    place: int
    name: str
    value: Value


class CacheFound(NamedTuple):
    path: str


class ModuleLoaded(NamedTuple):
    name: str
    path: str


class ImageRead(NamedTuple):
    width: int
    height: int
