"""A setting, and the place where it can be changed."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from willfit.fixes.settings.text_files import TextFile
from willfit.protocol.records.setting_sources import Flag, Parser, Value

_OPPOSITES = {"width": "height", "height": "width", "w": "h", "h": "w"}
_SIDE = re.compile(r"(?<![^._])(width|height|w|h)$")


@dataclass(frozen=True)
class OnCommand:
    flag: Flag
    parser: Parser


@dataclass(frozen=True)
class InWord:
    """The end of a word of the command, which the program parses in some way of its own."""

    index: int
    start: int


@dataclass(frozen=True)
class InFile:
    file: TextFile
    spans: tuple[tuple[int, int], ...]  # of its text; all hold the same value


@dataclass(frozen=True)
class NewKey(InFile):
    """A config lacks it."""

    keys: tuple[str, ...]


@dataclass(frozen=True)
class NewKeyword(InFile):
    """A call lacks it. Its span is empty."""

    before: str
    after: str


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


Home = OnCommand | InWord | InFile | InEnvironment | InImages | InCaches


@dataclass(frozen=True, eq=False)
class Setting:
    name: str  # with its sections, as in "trainer.batch_size"
    value: Value | None
    where: str
    home: Home
    stages: frozenset[str] = frozenset()  # the processes that read it
    choices: tuple[Value, ...] = ()
    stands_for: int = 0  # the amount that is likely to be used, where the value means "not set"
    is_inner: bool = False  # in a function or a call, in a module that the script imports
    is_side: bool = False  # one of a width and a height

    @property
    def key(self) -> str:
        return key_of(self.name)

    @property
    def amount(self) -> float:
        return self.stands_for or amount_of(self.value)

    @property
    def spellings(self) -> list[str]:
        return self.home.flag.spellings if isinstance(self.home, OnCommand) else []

    @property
    def is_on_command(self) -> bool:
        return isinstance(self.home, OnCommand | InWord)

    @property
    def is_absent(self) -> bool:
        return isinstance(self.home, NewKey | NewKeyword)

    @property
    def file(self) -> TextFile | None:
        return self.home.file if isinstance(self.home, InFile) else None

    def is_called(self, name: str) -> bool:
        keys = [f".{key_of(each)}" for each in (self.name, *self.spellings)]
        return name == self.where or any(fnmatchcase(key, f"*.{key_of(name)}") for key in keys)


Changes = dict[Setting, Value]


def key_of(name: str) -> str:
    """`--batch-size`, `batchSize` and `BATCH_SIZE` are one."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.lstrip("-"))
    return re.sub(r"[-\s]+", "_", spaced).lower()


def amount_of(value: Value | None) -> float:
    """NaN for a word such as "auto", which is then neither more nor less than anything."""
    return math.nan if value is None or isinstance(value, str) else float(value)


def other_side(setting: Setting, settings: Iterable[Setting]) -> Setting | None:
    """The height that goes with a width, or the width with a height."""
    key = _SIDE.sub(lambda found: _OPPOSITES[found[0]], setting.key)
    others = [each for each in settings if each.key == key] if key != setting.key else []
    others = [each for each in others if each.file == setting.file and each.amount > 0]
    return others[0] if len(others) == 1 and setting.amount > 0 else None


def leaf_of(name: str) -> str:
    return name.rpartition(".")[2]
