"""Times a check of transformer.py with torch.compile against one without.

A first check starts with an empty cache. The last one has Triton compile every kernel and keeps
nothing, and the others must find its peak. Exits with 1 if they do not, or a target is missed.
"""

import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

from traced import seconds

import willfit

TARGET = 2
JOB = [sys.executable, str(Path(__file__).with_name("transformer.py"))]


def timed(name, words, **variables):
    """Returns the seconds on the clock, and the figures."""
    results = []
    with mock.patch.dict(os.environ, variables):
        wall, processor = seconds(lambda: results.append(willfit.check(words, gpu="RTX 3090")))
    (result,) = results
    assert result.verdict == "fits", result.gaps
    figures = result.need_bytes, result.peak.allocated_bytes, result.peak.reserved_bytes
    print(f"{name}: {wall:.1f} s, {processor:.1f} s of the processor; bytes {figures}", flush=True)
    return wall, figures


def main():
    has_failed, found = False, set()
    with tempfile.TemporaryDirectory() as cache:
        for turn in "first", "repeated":
            eager, _ = timed(f"{turn}, eager", JOB, WILLFIT_CACHE=f"{cache}/eager")
            compiled, figures = timed(f"{turn}, compiled", [*JOB, "compile"], WILLFIT_CACHE=cache)
            print(f"{turn}: {compiled / eager:.2f} times (target {TARGET})")
            has_failed |= compiled > TARGET * eager
            found.add(figures)
    _, real = timed("for real", [*JOB, "compile"], WILLFIT_CACHE="off", TRITON_ALWAYS_COMPILE="1")
    sys.exit(has_failed or found != {real})


if __name__ == "__main__":
    main()
