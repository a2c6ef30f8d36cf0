"""From the bytes of a log of any length to the excerpts of it that matter, in bounded memory."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BufferedReader
from itertools import chain

import webencodings

from willfit.errors import UsageError

LARGEST_LOG = 8 << 30  # unpacked

_CHUNK = 1 << 19
_HEAD, _TAIL = 64 << 10, 512 << 10
_BEFORE, _AFTER = 24 << 10, 4 << 10  # a traceback precedes its message; figures follow it

_PICTURE = "a picture. Copy the error's text instead"
_ARCHIVE = "an archive. Unpack it and give the log inside; only gzip is read as it is"
_NOT_LOGS = {
    b"\x89PNG": _PICTURE,
    b"\xff\xd8\xff": _PICTURE,
    b"%PDF-": "a PDF. Copy the error's text instead",
    b"PK\x03\x04": _ARCHIVE,
    b"BZh9": _ARCHIVE,
    b"\xfd7zXZ": _ARCHIVE,
    b"\x28\xb5\x2f\xfd": _ARCHIVE,
    b"\x80\x04\x95": "a packed pickle. If it is a memory snapshot, unpack it first",
    b'{"willfit":"capture"': "a capture, not a log. Open it with `willfit report`",
}


def too_large(name: str) -> UsageError:
    return UsageError(
        f"{name} is over {LARGEST_LOG >> 30} GiB. Give its end: tail -c 1G LOG | willfit explain"
    )


def read_excerpts(file: BufferedReader, name: str, phrases: Iterable[str]) -> str:
    """All of a short log. Of a long one: its ends, and the first and last use of each phrase."""
    chunks = _unpacked(file, name)
    first = next(chunks, b"")
    for start, what in _NOT_LOGS.items():
        if first.startswith(start):
            raise UsageError(f"{name} is {what}.")
    texts, _ = webencodings.iter_decode(chain([first], chunks), "utf-8", errors="replace")
    # NULs are padding: a crash leaves them in a log, and so does cutting one that was UTF-16.
    chunks = (text.encode().translate(None, b"\0") for text in texts)
    kept = b"".join(chunks) if len(first) < _CHUNK else _joined(_excerpts(chunks, phrases))
    return kept.decode(errors="replace")  # an excerpt may begin inside a character


def _unpacked(file: BufferedReader, name: str) -> Iterator[bytes]:
    source = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    chunk, size = b"", 0
    try:
        with suppress(EOFError):  # the job was killed while its log was being packed
            while piece := source.read1(_CHUNK):
                chunk, size = chunk + piece, size + len(piece)
                if size > LARGEST_LOG:
                    raise too_large(name)
                if len(chunk) >= _CHUNK:
                    yield chunk
                    chunk = b""
    except (zlib.error, gzip.BadGzipFile):
        raise UsageError(f"{name} is a damaged gzip file. Give the log unpacked.") from None
    yield chunk


def _excerpts(chunks: Iterator[bytes], phrases: Iterable[str]) -> list[tuple[int, bytes]]:
    """Each with its offset in the log."""
    from willfit.logs.sieve import Sieve  # NumPy is slow to import, and a short log needs none

    sieve = Sieve(phrase.encode() for phrase in phrases)
    first: dict[bytes, tuple[int, bytes]] = {}
    last: dict[bytes, tuple[int, bytes]] = {}
    head, window, offset = b"", b"", 0

    def around(position: int) -> tuple[int, bytes]:
        start = max(0, position - _BEFORE)
        return offset + start, window[start : position + _AFTER]

    for chunk in chunks:
        head += chunk[: _HEAD - len(head)]
        kept = window[-_TAIL:]
        offset += len(window) - len(kept)
        window = kept + chunk
        # What is too near the end to have its figures waits for the next chunk.
        span = max(0, len(kept) - 2 * _AFTER), max(0, len(window) - _AFTER)
        for phrase in sieve.candidates(window[slice(*span)]):
            if (position := window.find(phrase, *span)) >= 0:
                first.setdefault(phrase, around(position))
                last[phrase] = around(window.rfind(phrase, *span))
    tail = window[-_TAIL:]
    return [(0, head), *first.values(), *last.values(), (offset + len(window) - len(tail), tail)]


def _joined(excerpts: list[tuple[int, bytes]]) -> bytes:
    text, end = bytearray(), 0
    for start, excerpt in sorted(excerpts):
        text += b"\n" * (start > end) + excerpt[max(0, end - start) :]
        end = max(end, start + len(excerpt))
    return bytes(text)
