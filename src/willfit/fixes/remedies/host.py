"""What this machine allows a job: RAM, and expandable segments."""

import functools
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path, PurePosixPath

_DRIVER = Path(__file__).parents[2] / "probe" / "remedies" / "driver.py"
_DRIVER_SECONDS = 60  # without persistence mode, a driver can take half of that to start
_PINNED_SHARE = 0.5


def host_memory(root: Path = Path("/")) -> int:
    """Under SLURM, Docker or Kubernetes, a control group allows less than the machine has."""
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_group_limits(root)])


def most_pinned() -> int:
    """By a plan, after PyTorch's rounding. The job needs the rest."""
    return int(_PINNED_SHARE * host_memory())


def _group_limits(root: Path) -> list[int]:
    """Of our group and those above it. A container sees its own at the top."""
    limits = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "memory" not in controllers.split(","):
            continue
        top = root / "sys/fs/cgroup" / controllers
        names = ["memory.limit_in_bytes"] if controllers else ["memory.max", "memory.high"]
        path = PurePosixPath(group.lstrip("/"))
        texts = [_text(top / folder / name) for folder in (path, *path.parents) for name in names]
        limits += [int(text) for text in texts if text.isdecimal() and len(text) < 30]
    return limits


def _text(path: Path) -> str:
    with suppress(OSError, ValueError):
        return path.read_text(errors="surrogateescape").strip()
    return ""


@functools.cache
def has_expandable_segments() -> bool:
    """Another process asks the driver, which would otherwise stay loaded in ours."""
    command = [sys.executable, "-I", "-S", str(_DRIVER)]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(command, timeout=_DRIVER_SECONDS).strip() == b"True"
    return False
