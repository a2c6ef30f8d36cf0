"""A capture on disk: gzipped JSON, checked in full before anything reads it."""

import gzip
import io
import json
import zlib
from typing import Any, BinaryIO

from willfit.errors import UsageError
from willfit.formats.capture import Capture, Stage
from willfit.formats.capture.checks import check_capture
from willfit.formats.capture.saved_stage import decode_stage, encode_stage
from willfit.formats.secrets import masked
from willfit.formats.typed_json import decode, encode, require_format

FORMAT = 1
LARGEST_CAPTURE = 512 << 20  # unpacked
_GZIP = b"\x1f\x8b"


def dump_capture(capture: Capture) -> bytes:
    document = {"willfit": "capture", "format": FORMAT, **encode(masked(capture))}
    text = json.dumps(document, default=_encode, separators=(",", ":"))
    packed = io.BytesIO()
    with gzip.GzipFile("willfit", "wb", compresslevel=3, fileobj=packed, mtime=0) as file:
        file.write(text.encode())
    return packed.getvalue()


def _encode(value: object) -> dict[str, Any]:
    return encode_stage(value) if isinstance(value, Stage) else encode(value)


def load_capture(file: BinaryIO, name: str) -> Capture:
    again = "Make one with `willfit check -o FILE -- COMMAND`."
    try:
        data = _read_within_limit(file, name)
        if data.startswith(_GZIP):
            data = _read_within_limit(gzip.GzipFile(fileobj=io.BytesIO(data)), name)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UsageError(f"{name} is damaged: it is cut short or corrupted. {again}") from None
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        raise UsageError(f"{name} is not a willfit capture, or is damaged. {again}") from None
    if not isinstance(document, dict) or document.get("willfit") != "capture":
        is_report = isinstance(document, dict) and "verdict" in document
        what = "a report from --json, not a capture" if is_report else "not a willfit capture"
        raise UsageError(f"{name} is {what}. {again}")
    try:
        require_format(document.get("format"), FORMAT, name)
        capture: Capture = decode(Capture, document, "capture", {Stage: decode_stage})
        check_capture(capture)
    except ValueError as error:
        raise UsageError(f"{name} is damaged: {error}. {again}") from None
    return capture


def _read_within_limit(file: BinaryIO | gzip.GzipFile, name: str) -> bytes:
    data = file.read(LARGEST_CAPTURE + 1)
    if len(data) > LARGEST_CAPTURE:
        raise UsageError(f"{name} is larger than any capture ({LARGEST_CAPTURE >> 20} MiB).")
    return data
