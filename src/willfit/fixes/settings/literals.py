"""Values as files spell them."""

import math
import re
from contextlib import suppress
from typing import NamedTuple

from willfit.protocol.records.setting_sources import Value

_TRUTHS = [("true", "false"), ("yes", "no"), ("on", "off")]
_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_LONGEST_NUMBER = 40
_BARE_WORD = re.compile(r"[\w./+-]+", re.ASCII)


class FileEntry(NamedTuple):
    """A value in a file's text."""

    name: str
    start: int
    end: int
    is_default: bool = False  # of a flag or an argument, and so open to being overruled
    is_local: bool = False  # inside a function or a call, where most numbers are no settings


def parse_literal(text: str) -> Value:
    """Numbers count as such in quotes too, since programs convert them."""
    if _quote(text):
        text = text[1:-1]
    elif any(text.lower() in pair for pair in _TRUTHS):
        return any(text.lower() == true for true, _ in _TRUTHS)
    if len(text) <= _LONGEST_NUMBER and _NUMBER.fullmatch(text):
        for kind in int, float:
            with suppress(ValueError):
                if math.isfinite(number := kind(text)):
                    return number
    return text


def spell_like(old: str, value: Value) -> str:
    """With the old text's quotes, and its words for true and false."""
    quote = _quote(old)
    if isinstance(value, bool):
        pair = next((pair for pair in _TRUTHS if old.lower() in pair), None)
        word = pair[not value] if pair else str(int(value))
        word = word.upper() if old.isupper() else word.title() if old.istitle() else word
        return quote + word + quote
    text = str(value)
    if isinstance(value, float) and "e" in text and "." not in text:
        text = text.replace("e", ".0e")  # YAML takes 1e-05 for a word
    if not isinstance(value, str) or (not quote and _BARE_WORD.fullmatch(text)):
        return quote + text + quote
    if quote == "'" and not set(text) & set("'\\\n"):
        return f"'{text}'"
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _quote(text: str) -> str:
    return text[0] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else ""
