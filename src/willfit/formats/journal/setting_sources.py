"""Where one process was seen to get its settings from. Like the journal, it is never saved."""

from dataclasses import dataclass, field
from typing import Any, Literal

Value = bool | int | float | str


@dataclass(frozen=True)
class Flag:
    name: str
    value: Value | None
    spellings: list[str]  # for a switch, those that turn it on
    style: Literal["spaced", "joined", "switch"]  # `--size 8`, `--size=8` or `--amp`
    count: int  # how many times the value is repeated
    choices: list[Value]
    off: list[str] = field(default_factory=list)
    default: bool = False  # of a switch


@dataclass(frozen=True)
class Parser:
    kind: str
    flags: list[Flag]
    arguments: list[str]  # sys.argv
    words: int  # how many of the last of those it was given
    is_last: bool  # no subcommand or other program takes the words that follow


@dataclass
class SettingSources:
    stage: str = ""
    arguments: list[str] = field(default_factory=list)  # the interpreter's
    directory: str = ""
    is_root: bool = False
    parsers: list[Parser] = field(default_factory=list)
    configs: list[str] = field(default_factory=list)
    caches: list[str] = field(default_factory=list)  # what it looked for, and found
    modules: list[list[str]] = field(default_factory=list)  # name and file
    images: list[list[int]] = field(default_factory=list)  # width and height

    def add(self, kind: str, item: Any) -> None:
        if kind == "parsers":
            item = Parser(**item | {"flags": [Flag(**flag) for flag in item["flags"]]})
        getattr(self, kind).append(item)
