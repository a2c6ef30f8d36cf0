"""A setting, and the place where it can be changed."""

import math
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from willfit.fixes.settings.text_files import TextFile
from willfit.protocol.records.setting_sources import Flag, Parser, Value


@dataclass(frozen=True)
class OnCommand:
    flag: Flag
    parser: Parser


@dataclass(frozen=True)
class InFile:
    file: TextFile
    spans: tuple[tuple[int, int], ...]  # of its text; all hold the same value


@dataclass(frozen=True)
class InEnvironment:
    variable: str


@dataclass(frozen=True)
class InImages:
    """Its value is the longer side of the largest."""

    width: int
    height: int


@dataclass(frozen=True)
class InCaches:
    """False hides them."""

    paths: tuple[str, ...]


Home = OnCommand | InFile | InEnvironment | InImages | InCaches


@dataclass(frozen=True, eq=False)
class Setting:
    name: str  # with its sections, as in "trainer.batch_size"
    value: Value | None
    where: str
    home: Home
    stages: frozenset[str] = frozenset()  # the processes that read it
    choices: tuple[Value, ...] = ()

    @property
    def key(self) -> str:
        return key_of(self.name)

    def is_called(self, name: str) -> bool:
        spellings = self.home.flag.spellings if isinstance(self.home, OnCommand) else []
        keys = [f".{key_of(each)}" for each in (self.name, *spellings)]
        return name == self.where or any(fnmatchcase(key, f"*.{key_of(name)}") for key in keys)


Changes = dict[Setting, Value]


def key_of(name: str) -> str:
    """`--batch-size`, `batchSize` and `BATCH_SIZE` are one."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.lstrip("-"))
    return re.sub(r"[-\s]+", "_", spaced).lower()


def amount_of(value: Value | None) -> float:
    """NaN for a word such as "auto", which is then neither more nor less than anything."""
    return math.nan if value is None or isinstance(value, str) else float(value)


def leaf_of(name: str) -> str:
    return name.rpartition(".")[2]
