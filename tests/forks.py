"""Checks many small jobs in one command, which runs each in a fork."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import willfit
from willfit.analysis import analyse
from willfit.formats.capture.file import load_capture
from willfit.launch import injection


def each_alone(script, arguments, names, patience=injection.PATIENCE, **options):
    """With no patience, a loop jumps as soon as it may, as a far longer one would."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(injection, "PATIENCE", patience),
    ):
        path = Path(folder, "forks.willfit")
        command = [sys.executable, script, *arguments, *map(str, names)]
        willfit.check(command, memory="800MiB", save=path, **options)
        with path.open("rb") as file:
            capture = load_capture(file, path.name)
    (run,) = capture.runs
    runs = [replace(run, stages=[stage]) for stage in run.stages if stage.used_card]
    return dict(zip(names, (analyse(replace(capture, runs=[each])) for each in runs), strict=True))


def compare_drawn(seeds, patience):
    """By seed: "agrees", "gap", "too low" or "in range", against running every step."""
    script = Path(__file__).with_name("jobs") / "drawn_loops.py"
    skipping = each_alone(script, [], seeds, patience, timeout=600 + 20 * len(seeds))
    full = each_alone(script, [], seeds, no_skip=True, timeout=600 + 20 * len(seeds))
    return {seed: _outcome(skipping[seed], full[seed]) for seed in seeds}


def _outcome(result, full):
    """Need also depends on the order of requests, for which its range allows."""
    share = result.peak.allocated_bytes / full.peak.allocated_bytes
    if result.gaps:
        return "gap"
    if share < 0.99 or result.need_range_bytes[1] < full.need_bytes:
        return "too low"
    is_close = share <= 1.01 and abs(result.need_bytes / full.need_bytes - 1) <= 0.01
    return "agrees" if is_close else "in range"
