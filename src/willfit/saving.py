"""Writes a file that the user named, whole or not at all. `-` is standard output."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from willfit.errors import UsageError

_OUR_STARTS = (
    b'{\n  "format": ',  # a JSON report
    b"\x1f\x8b\x08\x08\0\0\0\0\0\xffwillfit",  # the gzip header of a capture
    b"<!doctype html><!-- willfit -->",
)
_OUR_SNAPSHOT = b"}\x94(\x8c\x07willfit"  # its first key, after a header that varies


def require_writable(target: str | os.PathLike[str]) -> None:
    """Called before the job runs, so that its minutes are not lost to a typing error."""
    if os.fspath(target) == "-":
        return
    path = Path(target)
    if os.path.isdir(path):
        raise UsageError(f"Cannot write {path}: it is a folder. Name a file.")
    if not os.path.isdir(path.parent):
        raise UsageError(f"Cannot write {path}: there is no folder {path.parent}.")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise UsageError(f"Cannot write {path}: permission denied.")
    if os.path.isfile(path) and not _is_ours(path):
        raise UsageError(f"{path} exists and willfit did not write it. Name another file.")


def _is_ours(path: Path) -> bool:
    """An earlier report or capture may be replaced; `-o train.py` is a slip."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError:
        return False
    is_marked = start.startswith(_OUR_STARTS) or _OUR_SNAPSHOT in start
    return not start or path.suffix == ".willfit" or is_marked


def write_output(target: str | os.PathLike[str], data: bytes) -> None:
    if os.fspath(target) == "-":
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return
    path = Path(target)
    try:
        if path.exists() and not path.is_file():  # a pipe or a device
            path.write_bytes(data)
            return
        path = path.resolve()
        partial = path.with_name(f".willfit-{os.getpid()}.partial")
        try:
            with partial.open("wb") as file:
                with suppress(OSError):  # a private report stays private
                    shutil.copymode(path, partial)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())  # some disks say only now that they are full
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {target}: {error.strerror}.") from None
