"""The command and all that it starts, including what leaves its session or outlives it."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

_KILL_SECONDS = 10.0


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] not in (b"Z", b"")
    except OSError:
        return False


def living(run_directory: Path, session: int | None = None, spare: int = 0) -> dict[int, str]:
    """The name of each of the run's processes, by its id. Their paths name its directory."""
    mark, found = os.fsencode(f"{run_directory}/"), {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            head, _, tail = (entry / "stat").read_text(errors="replace").rpartition(") ")
            state, _, _, its_session = tail.split()[:4] or ["Z"] * 4
            if state != "Z" and (
                int(its_session) == session or mark in (entry / "environ").read_bytes()
            ):
                found[int(entry.name)] = head.partition("(")[2]
    found.pop(spare, None)
    return found


def kill_all(run_directory: Path, session: int | None = None, spare: int = 0) -> None:
    """With SIGKILL: a gentler signal makes many trainers save a checkpoint."""
    deadline = time.monotonic() + _KILL_SECONDS
    while (processes := living(run_directory, session, spare)) and time.monotonic() < deadline:
        # All are stopped first, so that no parent sees a child die and moves on.
        for number in signal.SIGSTOP, signal.SIGKILL:
            for pid in processes:
                with suppress(OSError):
                    os.kill(pid, number)
        time.sleep(0.01)
