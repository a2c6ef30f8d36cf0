"""Time `willfit check` against the same script on the bare card: no probe, guard or analysis.

Needs torch and transformers. Exits with 1 if the ratio of the medians is over the target.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path

from bare import CARD, bare_card

TARGET = 1.3


def seconds(command: list[str], variables: dict[str, str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, env=variables, check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="the interpreter that has torch")
    parser.add_argument("--baseline", help="another launcher to put before the script instead")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    os.environ["USE_HUB_KERNELS"] = "0"
    job = [options.python, str(Path(__file__).with_name("gpt2.py"))]
    check = [sys.executable, "-m", "willfit", "check", "--gpu", CARD, "--", *job]
    with bare_card() as variables:
        bare = job, variables
        if options.baseline:
            bare = [*shlex.split(options.baseline), *job], dict(os.environ)
        pairs = [
            (seconds(*bare), seconds(check, dict(os.environ))) for _ in range(options.repeats + 1)
        ]
    bare_time, check_time = (statistics.median(times) for times in zip(*pairs[1:], strict=True))
    ratio = check_time / bare_time
    print(f"bare {bare_time:.2f} s, check {check_time:.2f} s: {ratio:.2f} times (target {TARGET})")
    sys.exit(ratio > TARGET)


if __name__ == "__main__":
    main()
