"""The run's temporary directories, which are removed however the run or willfit ends."""

import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from willfit.errors import UsageError

_PREFIX = "willfit-"
_SHARED_MEMORY = Path("/dev/shm")


def make_run_directory() -> Path:
    try:
        parent = os.path.realpath(tempfile.gettempdir())
    except FileNotFoundError:
        raise UsageError(
            "Every temporary folder is full or cannot be written. Set TMPDIR to one that has room."
        ) from None
    if set(parent) & set(" :;"):  # LD_PRELOAD has no quoting
        parent = "/tmp"
    try:
        return Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    except OSError as error:
        raise UsageError(f"Cannot write to {parent}: {error.strerror}. Set TMPDIR.") from None


def make_memory_directory(run_directory: Path) -> Path:
    """For data loaders' shared memory and for sockets. On disk, if there is no better place."""
    for directory in _memory_twin(run_directory), run_directory / "memory":
        with suppress(OSError):
            directory.mkdir(mode=0o700)
            break
    return directory


def _memory_twin(run_directory: Path) -> Path:
    return _SHARED_MEMORY / f"{run_directory.name}-memory"


def open_up(root: Path) -> None:
    """Undo the job's chmod on its own directories. Links are never followed: they lead outside."""
    pending = [str(root)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    os.chmod(entry.path, stat.S_IRWXU)
                    pending.append(entry.path)


def remove_run_directory(run_directory: Path) -> None:
    for directory in _memory_twin(run_directory), run_directory:
        if directory.is_dir() and not directory.is_symlink():
            open_up(directory)
            shutil.rmtree(directory, ignore_errors=True)
