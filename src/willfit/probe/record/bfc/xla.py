"""Has XLA compile quickly, and write down what it packs into each program's one large block."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from typing import Callable

from ....protocol.records.allocator import BuffersPacked
from ....protocol.records.places import Noted
from ...runtime.session import Session
from .assignment import Buffer, buffers_at_peak, temporary_bytes

# None of these changes the buffers. Timings mean nothing here, and kernels are never run.
_FLAGS = (
    "--xla_gpu_autotune_level=0 --xla_gpu_enable_command_buffer= "
    "--xla_backend_optimization_level=0 --xla_gpu_disable_gpuasm_optimizations=true"
)
_SMALLEST_OPENED = 1 << 20
_RECOMPUTED = re.compile(r"\.remat[\w.]* = ")
_ASSIGNMENT = "-buffer-assignment.txt"


class Programs:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._folder = ""

    def set_flags(self) -> None:
        """Just before XLA reads them, since scripts set their own. The last of a name counts."""
        self._folder = self._folder or os.path.join(self._session.directory, f"xla-{os.getpid()}")
        _prefer_wheels_assembler()
        flags = re.sub(r"--xla_dump_\S+", "", os.environ.get("XLA_FLAGS", "").replace(_FLAGS, ""))
        dump = f"--xla_dump_to={self._folder} --xla_dump_hlo_as_text"
        if not flags.strip() or flags.lstrip().startswith("-"):  # or else it names a file
            os.environ["XLA_FLAGS"] = f"{flags.strip()} {_FLAGS} {dump}".lstrip()

    def open_new(self, site_of: Callable[[Buffer], int]) -> None:
        """Journal the programs that have been compiled since the last time."""
        names: list[str] = []
        with suppress(FileNotFoundError):
            names = sorted(os.listdir(self._folder))
        for name in names:
            if name.endswith(_ASSIGNMENT):
                self._open(os.path.join(self._folder, name[: -len(_ASSIGNMENT)]), site_of)
        for name in names:
            with suppress(OSError):
                os.remove(os.path.join(self._folder, name))

    def _open(self, stem: str, site_of: Callable[[Buffer], int]) -> None:
        assignment = _read(stem + _ASSIGNMENT)
        size = temporary_bytes(assignment)
        if size >= _SMALLEST_OPENED:
            live_ranges = _read(stem + "-live-range.txt") or assignment  # as in earlier releases
            program = _read(stem + ".txt")
            if _RECOMPUTED.search(program):  # to fit this card, so another would get another plan
                self._session.write(Noted("reads-size"))
            buffers = buffers_at_peak(assignment, live_ranges, program)
            parts = [(each.size, site_of(each), each.dtype, each.shape) for each in buffers]
            self._session.write(BuffersPacked(size, parts))


def _prefer_wheels_assembler() -> None:
    """A toolkit on this machine may be too new or too old for the card that is asked about."""
    folders = (os.path.join(entry, "nvidia", "cuda_nvcc", "bin") for entry in sys.path)
    folder, path = next(filter(os.path.isdir, folders), ""), os.environ.get("PATH", os.defpath)
    if folder and not path.startswith(folder):
        os.environ["PATH"] = folder + os.pathsep + path


def _read(path: str) -> str:
    with suppress(FileNotFoundError), open(path, errors="replace") as file:
        return file.read()
    return ""
