"""The GPUs that nvidia-smi lists. It opens no CUDA context."""

import re
import subprocess
from dataclasses import dataclass, field

from willfit.cards.gpu import Gpu
from willfit.cards.sizes import MIB

# Without persistence mode, a machine with several cards can take half a minute.
TIMEOUT_SECONDS = 60.0
_VIRTUAL_BIOS = "willfit"  # what virtual/nvidia_smi.py answers
_FIELDS = (
    *("index", "uuid", "memory.total", "memory.free", "compute_cap", "mig.mode.current"),
    *("driver_version", "vbios_version", "name"),
)
_FIGURES = re.compile(r"[1-9][0-9]{0,8} [0-9]{1,9} [0-9]{1,2}\.[0-9]")


@dataclass(frozen=True)
class Listing:
    gpus: list[Gpu] = field(default_factory=list)  # those that are whole cards, with known sizes
    driver: str = ""
    has_cards: bool = False  # whether there may be any, described or not
    unclear_because: str = ""  # why CUDA may see other devices than these


def list_gpus() -> Listing:
    try:
        result = subprocess.run(
            ["nvidia-smi", f"--query-gpu={','.join(_FIELDS)}", "--format=csv,noheader,nounits"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Listing(
            has_cards=True, unclear_because=f"nvidia-smi took over {TIMEOUT_SECONDS:.0f} s"
        )
    except OSError:
        return Listing()
    # Warnings, and the error of a GPU that has failed, share standard output with the rows.
    lines = (line.split(",", len(_FIELDS) - 1) for line in result.stdout.splitlines())
    rows = [
        dict(zip(_FIELDS, map(str.strip, cells), strict=True))
        for cells in lines
        if len(cells) == len(_FIELDS) and cells[0].strip().isdecimal()
    ]
    gpus = [gpu for gpu in map(_gpu, rows) if gpu]
    has_failed = "device handle" in result.stdout + result.stderr
    unclear_because = ""
    if has_failed or [row["index"] for row in rows] != list(map(str, range(len(rows)))):
        unclear_because = "nvidia-smi cannot reach one of the GPUs"
    elif result.returncode:
        unclear_because = f"nvidia-smi exited with code {result.returncode}"
    elif len(gpus) < len(rows):
        unclear_because = "nvidia-smi gives no size for a GPU, as under MIG"
    return Listing(
        gpus, rows[0]["driver_version"] if rows else "", has_failed or bool(rows), unclear_because
    )


def _gpu(row: dict[str, str]) -> Gpu | None:
    total, free, capability = row["memory.total"], row["memory.free"], row["compute_cap"]
    # Under MIG these are the whole card's figures, and a job gets only a slice.
    if row["mig.mode.current"] == "Enabled" or not _FIGURES.fullmatch(
        f"{total} {free} {capability}"
    ):
        return None
    major, minor = map(int, capability.split("."))
    return Gpu(
        label=f"GPU {row['index']}",
        name=row["name"],
        uuid=row["uuid"],
        total_bytes=int(total) * MIB,
        free_bytes=int(free) * MIB,
        capability=(major, minor),
        driver=row["driver_version"],
        is_virtual=row["vbios_version"] == _VIRTUAL_BIOS,
    )
