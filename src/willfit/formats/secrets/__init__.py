"""Masks the secrets in whatever is about to leave for a file. See docs/reference/reports.md.

Every text is masked unless `walking` lists its field, so a new field needs no care.
"""

import glob
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeVar

from willfit.formats.secrets.finding import (
    Found,
    find_given,
    find_in_text,
    find_in_urls,
    find_in_word,
)
from willfit.formats.secrets.known import HIDDEN, KnownValues
from willfit.formats.secrets.walking import with_each_text

__all__ = ["HIDDEN", "masked", "may_stand_for"]

Value = TypeVar("Value")

_ANY_SECRET = "?" * 8 + "*"


@dataclass
class _Command:
    command: list[str]


def masked(value: Value) -> Value:
    """The same dataclasses, lists and dicts, with `***` for each secret in their texts."""
    known = KnownValues()
    spans: dict[tuple[str, str | None], list[Found]] = {}

    def search(text: str, label: str | None) -> str:
        if (text, label) not in spans:
            found = [*find_in_text(text), *(() if label is None else find_in_word(text, label))]
            spans[text, label] = found
            _learn(known, text, found)
        return text

    for name, text in os.environ.items():
        _learn(known, text, [*find_given(name, text), *find_in_urls(text)])
    with_each_text(value, search)
    changes = {}
    for (text, label), found in spans.items():
        if secrets := [*(each[:2] for each in found), *known.spans_in(text)]:
            changes[text, label] = _hide(text, secrets)
    if not changes:
        return value
    result: Value = with_each_text(value, lambda text, label: changes.get((text, label), text))
    return result


def may_stand_for(saved: Sequence[str], command: Sequence[str]) -> bool:
    """Whether a masked command is this one, but for its secrets. Those change, and may."""
    hidden = masked(_Command(list(command))).command
    return len(saved) == len(command) and all(
        pattern == word or _fills(pattern, mask)
        for pattern, word, mask in zip(saved, command, hidden, strict=True)
    )


def _fills(pattern: str, word: str) -> bool:
    """A secret may have been known only from the environment of another machine.

    It is long and has no spaces, so it cannot stand for another size or for more options.
    """
    blanks, parts = pattern.split(" "), word.split(" ")
    return len(blanks) == len(parts) and all(
        blank == part or fnmatchcase(part, _ANY_SECRET.join(map(glob.escape, blank.split(HIDDEN))))
        for blank, part in zip(blanks, parts, strict=True)
    )


def _learn(known: KnownValues, text: str, found: Iterable[Found]) -> None:
    for start, end, is_sure in found:
        if is_sure:
            known.add(text[start:end])


def _hide(text: str, spans: list[tuple[int, int]]) -> str:
    parts, reached = [], -1
    for start, end in sorted(spans):
        if start > reached:
            parts += [text[max(0, reached) : start], HIDDEN]
        reached = max(reached, end)
    return "".join(parts) + text[reached:]
