"""Measures this machine's card. probe/measure/card.py does the work, in the user's PyTorch."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from willfit.cards.gpu import Gpu
from willfit.cards.local import Machine, card_of
from willfit.cards.sizes import GIB, MIB
from willfit.errors import UsageError
from willfit.formats.capture import Calibration
from willfit.formats.capture.checks import check_calibration
from willfit.formats.typed_json import decode
from willfit.running import calibrations
from willfit.units import size_text

MOST_SECONDS = 240.0
_LEAST_FREE = 2 * GIB
_MOST_DRIFT = 32 * MIB
_JOB = Path(__file__).parents[1] / "probe" / "measure" / "card.py"
_ALLOCATOR_VARIABLES = (
    *("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING"),
)
_NOT_KEPT = "Nothing was kept."


def first_gpu() -> Gpu:
    for gpu in Machine().visible():
        return gpu
    raise UsageError(
        "`willfit calibrate` needs an NVIDIA card, and nvidia-smi shows none here (see also "
        "CUDA_VISIBLE_DEVICES)."
    )


def calibrate_card(python: str, tell: Callable[[str], None]) -> Calibration:
    gpu = first_gpu()
    if gpu.free_bytes < _LEAST_FREE:
        raise UsageError(
            f"Calibrating takes {size_text(_LEAST_FREE)}, and {gpu.label} has "
            f"{size_text(gpu.free_bytes)} free. End what runs on it, and try again."
        )
    calibrations.make_folder(gpu)
    tell(f"Measuring {gpu.label}, {card_of(gpu).name}. Keep other work off it meanwhile.")
    figures: dict[str, Any] = {}
    contexts = []
    with closing(_rounds(python or _python_with_torch())) as rounds:
        for measured in rounds:
            # By the same reading that a check takes of what is free, so that the two add up.
            contexts.append(gpu.free_bytes - first_gpu().free_bytes - measured.pop("reserved"))
            figures |= measured
    if "link_rate" not in figures:
        raise UsageError(f"{python} measured nothing. Give --python an interpreter.")
    # Both signs must agree, and a card passes for real only if it has done sums.
    if figures.pop("is_virtual") != gpu.is_virtual or not (figures["computes"] or gpu.is_virtual):
        raise UsageError(f"PyTorch did not compute on the card that nvidia-smi shows. {_NOT_KEPT}")
    if (drift := abs(first_gpu().free_bytes - gpu.free_bytes)) > _MOST_DRIFT:
        raise UsageError(
            f"What other programs hold of {gpu.label} changed by {size_text(drift)} meanwhile, so "
            f"the context cannot be told from it. {_NOT_KEPT} Try again when the card is quiet."
        )
    figures |= {"card": card_of(gpu).name, "is_virtual": gpu.is_virtual, "driver": gpu.driver}
    figures |= {"context_bytes": contexts[0], "largest_context_bytes": max(contexts)}
    try:
        calibration: Calibration = decode(
            Calibration, figures | {"date": time.strftime("%Y-%m-%d")}, "calibration"
        )
        check_calibration(calibration)
    except ValueError:
        raise UsageError(
            f"The figures are impossible, with a context of {size_text(contexts[0])}: nvidia-smi "
            f"may not count CUDA's memory on this machine. {_NOT_KEPT}"
        ) from None
    calibrations.keep(gpu, calibration)
    tell(f"From now on it is used for this card. It is in {calibrations.path_of(gpu)}.")
    return calibration


def _python_with_torch() -> str:
    """willfit may live in an environment of its own, and the user's is then the one on PATH."""
    if importlib.util.find_spec("torch"):
        return sys.executable
    return shutil.which("python") or shutil.which("python3") or sys.executable


def _rounds(python: str) -> Generator[dict[str, Any], None, None]:
    """The job waits after each, with its memory held, until the next is asked for."""
    variables = {n: text for n, text in os.environ.items() if n not in _ALLOCATOR_VARIABLES}
    with tempfile.TemporaryFile() as errors:
        try:
            pipe = subprocess.PIPE
            job = subprocess.Popen(
                [python, _JOB], stdin=pipe, stdout=pipe, stderr=errors, env=variables, bufsize=0
            )
        except OSError as error:
            raise UsageError(f"Cannot start {python}: {error.strerror}. See --python.") from None
        assert job.stdin and job.stdout
        began, alarm = time.monotonic(), threading.Timer(MOST_SECONDS, job.kill)
        with job:
            alarm.start()
            try:
                for line in job.stdout:
                    if line.startswith(b'{"reserved": '):  # libraries print too
                        yield json.loads(line)
                        with suppress(BrokenPipeError):
                            job.stdin.write(b"\n")
                job.wait()
            finally:
                alarm.cancel()
                job.kill()
        if job.returncode:
            errors.seek(0)
            said = errors.read().decode(errors="replace").strip().rpartition("\n")[2][:300]
            if time.monotonic() - began >= MOST_SECONDS:
                said = f"it took over {MOST_SECONDS:.0f} s"
            raise UsageError(
                f"Measuring with {python} failed: {said.rstrip('.') or 'it was killed'}. "
                f"{_NOT_KEPT} --python names an interpreter that has PyTorch's CUDA build."
            )
