"""Stand-ins for the descriptors that the user's shell opened, as with `3< list` or `<(command)`.

The sandbox judges a file as it is opened, so it could not hold back a write to one that is open.
"""

import os
import re
import select
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from willfit.errors import UsageError
from willfit.units import size_text

_NAMED = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")
_MOST_FROM_PIPE = 256 << 20

_drained: dict[tuple[int, int], IO[bytes]] = {}  # by pipe, which can be read only once
_draining = threading.Lock()


def inherited() -> Iterator[int]:
    """Beyond the standard three. What Python itself opens is not inheritable."""
    for number in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if number > 2 and os.get_inheritable(number):
                yield number


def stand_in(number: int, command: Sequence[str], folder: Path, seconds: float) -> int | None:
    """None for a socket, a device, or a pipe whose data may be meant for another program."""
    import fcntl  # not on Windows, where `report` must still load this module

    status, flags = os.fstat(number), fcntl.fcntl(number, fcntl.F_GETFL)
    is_pipe, mode = stat.S_ISFIFO(status.st_mode), flags & os.O_ACCMODE
    is_file = stat.S_ISREG(status.st_mode)
    if mode == os.O_WRONLY and (is_file or is_pipe or os.isatty(number)):
        return os.open(folder / f"descriptor-{number}", os.O_WRONLY | os.O_CREAT, 0o600)
    if mode == os.O_RDWR and is_file:
        copy = shutil.copyfile(f"/proc/self/fd/{number}", folder / f"descriptor-{number}")
        return _at_offset_of(number, os.open(copy, flags & (os.O_ACCMODE | os.O_APPEND)))
    if mode == os.O_RDONLY and (is_file or stat.S_ISDIR(status.st_mode)):
        return reopened(number)
    if mode == os.O_RDONLY and is_pipe and str(number) in _NAMED.findall(" ".join(command)):
        with _draining:
            pipe = status.st_dev, status.st_ino
            if pipe not in _drained:
                _drained[pipe] = _drain(number, seconds)
            return os.open(f"/proc/self/fd/{_drained[pipe].fileno()}", os.O_RDONLY)
    return None


def reopened(number: int) -> int:
    """With an offset of its own, so that every run reads the same."""
    return _at_offset_of(number, os.open(f"/proc/self/fd/{number}", os.O_RDONLY))


def _at_offset_of(number: int, new: int) -> int:
    os.lseek(new, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
    return new


def _drain(pipe: int, seconds: float) -> IO[bytes]:
    kept, deadline = tempfile.TemporaryFile(), time.monotonic() + seconds  # noqa: SIM115
    waiting = select.poll()
    waiting.register(pipe, select.POLLIN)
    while time.monotonic() < deadline and kept.tell() <= _MOST_FROM_PIPE:
        if waiting.poll(100) and not kept.write(os.read(pipe, 1 << 16)):
            kept.flush()
            return kept
    kept.close()
    raise UsageError(
        f"The pipe /dev/fd/{pipe} did not end within the time limit and "
        f"{size_text(_MOST_FROM_PIPE)}. Save what it gives to a file, and name that."
    )
