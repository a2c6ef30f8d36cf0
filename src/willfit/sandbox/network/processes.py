"""Tells the job's processes from all others."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class SystemProcess:
    pid: int
    name: str
    has_ended: bool
    parent: int
    group: int

    def read(self, name: str) -> bytes:
        try:
            return Path(f"/proc/{self.pid}/{name}").read_bytes()
        except OSError:
            return b""

    def words(self, name: str = "cmdline") -> list[str]:
        return os.fsdecode(self.read(name)).split("\0")[:-1]

    def lineage(self) -> Iterator["SystemProcess"]:
        process: SystemProcess | None = self
        while process:
            yield process
            process = find_process(process.parent)

    def belongs_to(self, run_directory: Path) -> bool:
        """A program can overwrite its environment, and a static one maps none of our files."""
        mark = os.fsencode(f"{run_directory}/")
        return any(
            mark + b"libguard.so" in each.read("environ") or mark + b"guard\n" in each.read("maps")
            for each in self.lineage()
        )


def find_process(pid: int) -> SystemProcess | None:
    with suppress(OSError, ValueError):
        head, _, tail = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(") ")
        state, parent, group = tail.split()[:3]
        return SystemProcess(pid, head.partition("(")[2], state in "ZX", int(parent), int(group))
    return None


def members(group: int) -> list[SystemProcess]:
    everyone = (find_process(int(name)) for name in os.listdir("/proc") if name.isdecimal())
    return [process for process in everyone if process and process.group == group]
