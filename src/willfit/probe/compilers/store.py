"""Reads what earlier checks kept, and offers more. See protocol/cache.py."""

from __future__ import annotations

import os
import sys
import threading
import zlib
from contextlib import suppress
from hashlib import sha256

from ...protocol.cache import OFFERED

_CHECKSUM_BYTES = 4


def key_of(*parts: object) -> str:
    """The parts must be all that the entry follows from, but for the interpreter."""
    digest = sha256(sys.version.encode())
    for part in parts:
        text = part if isinstance(part, bytes) else ascii(part).encode()
        digest.update(b"%d:%s" % (len(text), text))
    return digest.hexdigest()[:40]


class Store:
    def __init__(self, run_directory: str, kept: str, offered: str = OFFERED) -> None:
        self._offered = os.path.join(run_directory, offered)
        # The job's other processes need not wait for the next check.
        self._folders = [*filter(None, [kept]), *[self._offered] * (offered == OFFERED)]

    def get(self, key: str) -> bytes | None:
        for folder in self._folders:
            with suppress(OSError), open(os.path.join(folder, key), "rb", buffering=0) as file:
                entry = file.read()
                content = entry[_CHECKSUM_BYTES:]
                if entry[:_CHECKSUM_BYTES] == _checksum(key, content):  # or a crash has cut it
                    return content
        return None

    def offer(self, key: str, content: bytes) -> None:
        path = os.path.join(self._offered, key)
        unfinished = f"{path}.{os.getpid()}.{threading.get_ident()}"
        with suppress(OSError):
            os.makedirs(self._offered, exist_ok=True)
            with open(unfinished, "wb") as file:
                file.write(_checksum(key, content) + content)
            os.replace(unfinished, path)


def _checksum(key: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_BYTES, "little")
