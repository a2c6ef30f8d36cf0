"""The answers that are made up for held-back requests, and whether the job looks into them.

A job that does wanted something, and may go another way without it. One that only sends, as
notifiers and telemetry do, has lost nothing.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable

_MARK = "Willfit-Held-Back"
_HTTPX = "content text json read aread iter_bytes iter_text iter_lines iter_raw"
_HTTPX += " aiter_bytes aiter_text aiter_lines aiter_raw"
# Each client's module and class of responses, and the ways to a response's body.
_READERS = (
    ("http.client", "HTTPResponse", "read read1 readinto readline peek"),
    ("urllib3.response", "HTTPResponse", "data json read read1 readinto stream __iter__"),
    ("requests.models", "Response", "content text json iter_content iter_lines __iter__"),
    ("httpx", "Response", _HTTPX),
    ("httpx2", "Response", _HTTPX),
)
_CLIENTS = {module.partition(".")[0] for module, _, _ in _READERS}  # they read every body


class MadeUpResponses:
    def __init__(self, on_read: Callable[[str], None]) -> None:
        self._on_read = on_read
        self._unwatched = set(_READERS)

    def make_up(self, verb: str, url: str, request: str) -> tuple[dict[str, str], bytes]:
        """The headers and the body. `on_read` is given `request` if the job reads that body."""
        if url.partition("?")[2].startswith("upload"):  # object stores take large files in parts
            return {}, b"<Result><UploadId>0</UploadId></Result>"
        if verb not in ("GET", "POST"):  # the others ask nothing
            return {}, b""
        for reader in [each for each in list(self._unwatched) if each[0] in sys.modules]:
            self._unwatched.discard(reader)
            module, kind, names = reader
            for name in names.split():
                self._watch(getattr(sys.modules[module], kind), name)
        return {_MARK: request.encode().hex()}, b"{}"

    def _watch(self, kind: type, name: str) -> None:
        original: Any = getattr(kind, name, None)
        function = original.fget if isinstance(original, property) else original
        if function is None:
            return

        @functools.wraps(function)
        def read(response: Any, *arguments: Any, **options: Any) -> Any:
            mark = (getattr(response, "headers", None) or {}).get(_MARK)
            caller = sys._getframe(1).f_globals.get("__name__", "") if mark else ""
            if mark and caller.partition(".")[0] not in _CLIENTS:
                self._on_read(bytes.fromhex(mark).decode())
            return function(response, *arguments, **options)

        setattr(kind, name, original.getter(read) if isinstance(original, property) else read)
