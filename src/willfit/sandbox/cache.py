"""Keeps what a job's compilers offered, in a folder of willfit's own. See protocol/cache.py.

An entry appears whole, by a rename, so checks may share the folder and may be killed.
"""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from willfit.protocol.cache import OFFERED, OFFERED_GRAPHS, UNPROVED

MOST_BYTES = 1 << 30

_ENTRY = re.compile(r"[0-9a-f]{40}")
_ENTRY_OR_COPY = re.compile(_ENTRY.pattern + r"(\.willfit-.*)?")


def cache_folder() -> Path | None:
    """None if nothing may be kept. Entries are run as code, so nobody else may write there."""
    chosen, caches = os.environ.get("WILLFIT_CACHE", ""), os.environ.get("XDG_CACHE_HOME", "")
    if chosen == "off":
        return None
    caches = caches if os.path.isabs(caches) else os.path.expanduser("~/.cache")
    if not (chosen or os.path.isabs(caches)):  # a user who has no home
        return None
    folder = Path(chosen or Path(caches, "willfit"), "compiled").absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    return folder if status.st_uid == os.geteuid() and not status.st_mode & 0o022 else None


def keep_offered(run_directory: Path) -> None:
    """Call when no process of the job is at work."""
    offered = _files(run_directory / OFFERED, _ENTRY)
    if not any(run_directory.glob(f"{UNPROVED}/*")):
        offered += _files(run_directory / OFFERED_GRAPHS, _ENTRY)
    folder = cache_folder() if offered else None
    if folder is None:
        return
    for file in offered:
        with suppress(OSError):  # the disk may be full
            _move(file, folder / file.name, run_directory.name)
    _trim(folder)


def _files(folder: Path, names: re.Pattern[str]) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        files = (entry for entry in entries if entry.is_file(follow_symlinks=False))
        return [file for file in files if names.fullmatch(file.name)]
    return []


def _move(file: os.DirEntry[str], kept: Path, run_name: str) -> None:
    copy = kept.with_name(f"{kept.name}.{run_name}")
    try:
        shutil.move(file.path, copy)  # perhaps from another file system
        copy.replace(kept)
    finally:
        copy.unlink(missing_ok=True)


def _trim(folder: Path) -> None:
    """Those that were used longest ago go first."""
    entries = []
    for file in _files(folder, _ENTRY_OR_COPY):
        with suppress(OSError):  # another check has removed it
            status = file.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, file.path))
    excess = sum(size for _, size, _ in entries) - MOST_BYTES
    for _, size, path in sorted(entries):
        if excess <= 0:
            break
        with suppress(OSError):
            os.remove(path)
        excess -= size
