"""Finds the settings on a command that no known parser has described."""

import re
from collections.abc import Iterator

from willfit.fixes.settings.literals import parse_literal
from willfit.fixes.settings.roles import is_about_memory, role_by_name
from willfit.fixes.settings.setting import InWord, Setting, key_of

_JOINED = re.compile(r"(-{0,2}\+{0,2}[A-Za-z_][\w.-]*)=(.+)")
# `--size 8`; or `SOLVER.SIZE 8`, as the overrides of a config are listed
_BEFORE_VALUE = re.compile(r"--?[A-Za-z][\w.-]*|[A-Za-z_]\w*(\.[A-Za-z_]\w*)+")
_SCRIPTS = (".py", ".sh", ".bash", ".slurm", ".sbatch")


def settings_in_words(command: list[str], flags: list[Setting]) -> Iterator[Setting]:
    """Where one is given twice, the last counts."""
    known = {key_of(name) for flag in flags for name in flag.spellings}
    found = {}
    for spelling, home in _words(command):
        name, text = spelling.lstrip("-+"), command[home.index][home.start :]
        value = parse_literal(text)
        is_plain_word = isinstance(value, str) and not is_about_memory(role_by_name(key_of(name)))
        # A parser may take the start of a flag's name for the flag.
        is_known = any(each.startswith(key_of(name)) for each in known) and spelling[:2] == "--"
        if not (is_plain_word or is_known or key_of(name) in known):
            found[name] = Setting(name, value, spelling, home)
    yield from found.values()


def _words(command: list[str]) -> Iterator[tuple[str, InWord]]:
    """The options before a script are its launcher's, but variables there reach the script."""
    scripts = [i for i, word in enumerate(command) if word.endswith(_SCRIPTS) or word == "-m"]
    for index, word in enumerate(command):
        if word.startswith("-") and scripts and index <= scripts[0]:
            continue
        if joined := _JOINED.fullmatch(word):
            yield joined[1], InWord(index, joined.start(2))
        elif index and _BEFORE_VALUE.fullmatch(word) and not word.endswith(_SCRIPTS):
            following = "".join(command[index + 1 : index + 2])
            is_value = not following.startswith("-") or following[1:].isdecimal()
            if following and is_value and "=" not in following:
                yield word, InWord(index + 1, 0)
