"""Check, save and report a job, and then one with ten times as many allocations.

No step repeats another, so nothing is skipped and the search for need has all of them to replay.
Exits with 1 if time or memory grows more than tenfold, for the job's process or for willfit's.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import willfit

FEWER, TARGET = 50_000, 10
JOB = """
import random, sys, torch
chance, kept = random.Random(0), [None] * 200
for _ in range(int(sys.argv[1])):
    kept[chance.randrange(200)] = torch.empty(1 << chance.randrange(8, 24), device="cuda")
"""


def measure(count: int) -> dict[str, float]:
    """In a process of its own, since the most memory that one has held never falls."""
    with tempfile.TemporaryDirectory() as folder:
        job, capture = Path(folder, "job.py"), Path(folder, "job.willfit")
        job.write_text(JOB)
        began = time.process_time()
        result = willfit.check([sys.executable, job, str(count)], gpu="T4", save=capture)
        assert result.verdict == "fits", result.gaps
        checked, own = time.process_time(), resource.getrusage(resource.RUSAGE_SELF)
        assert willfit.report(capture).need_bytes == result.need_bytes
    its = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "the job's CPU seconds": its.ru_utime + its.ru_stime,
        "the job's MiB": its.ru_maxrss / 1024,
        "check's CPU seconds": checked - began,
        "check's MiB": own.ru_maxrss / 1024,
        "report's CPU seconds": time.process_time() - checked,
    }


def main() -> None:
    if sys.argv[1:]:
        print(json.dumps(measure(int(sys.argv[1]))))
        return
    fewer, more = (
        json.loads(subprocess.check_output([sys.executable, __file__, str(count)]))
        for count in (FEWER, 10 * FEWER)
    )
    print(f"{FEWER:,} and {10 * FEWER:,} allocations (target {TARGET} times):")
    for name in fewer:
        print(
            f"  {name}: {fewer[name]:.1f}, {more[name]:.1f}: {more[name] / fewer[name]:.1f} times"
        )
    sys.exit(any(more[name] > TARGET * fewer[name] for name in fewer))


if __name__ == "__main__":
    main()
