"""The user's text files, read so that they can be written back byte for byte."""

import codecs
import difflib
import os
import re
from dataclasses import dataclass

import webencodings

_MOST_BYTES = 256 << 10
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


@dataclass(frozen=True)
class TextFile:
    path: str  # with links resolved
    text: str
    encoding: str = "utf-8"
    mark: bytes = b""  # of byte order

    @property
    def name(self) -> str:
        relative = os.path.relpath(self.path)
        return self.path if relative.startswith("..") else relative

    def line_at(self, index: int) -> int:
        return len(lines_of(self.text[: index + 1]))

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.encoding, "surrogateescape")

    def diff(self, text: str) -> str:
        """For `patch -p0`."""
        mark = "\ufeff" * (self.mark == codecs.BOM_UTF8)
        old, new = lines_of(mark + self.text), lines_of(mark + text)
        name = self.name + "\t" * (" " in self.name)
        lines = difflib.unified_diff(old, new, name, name, n=1)
        ending = "\n\\ No newline at end of file\n"
        return "".join(line if line.endswith("\n") else line + ending for line in lines)


def read_text_file(path: str, most_bytes: int = _MOST_BYTES) -> TextFile | None:
    """None if it has gone, is too large, or is no text."""
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > most_bytes:
            return None
        with open(path, "rb") as file:
            data = file.read()
        text, encoding = webencodings.decode(data, "utf-8", errors="surrogateescape")
        mark = data.removesuffix(text.encode(encoding.name, "surrogateescape"))
    except (OSError, UnicodeError):
        return None
    return None if "\0" in text else TextFile(os.path.realpath(path), text, encoding.name, mark)


def lines_of(text: str) -> list[str]:
    return _LINE.findall(text)
