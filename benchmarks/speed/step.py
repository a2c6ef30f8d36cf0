"""Time a real training step under `willfit check --no-skip`, against the same on the bare card.

Needs torch, torchvision and transformers. Exits with 1 if a ratio is over the target, or if the two
peaks differ.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from bare import CARD, bare_card

import willfit

TARGET = 2.0
JOB = Path(__file__).with_name("step_job.py")
MODELS = ["gpt2", "resnet50", "small_transformer", "recurrent", "perceptron"]


def seconds_and_peak(output: str) -> tuple[float, int]:
    seconds, peak = output.split()[-2:]
    return float(seconds), int(peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--repeats", type=int, default=3, help="of which the quickest counts")
    options = parser.parse_args()
    os.environ["USE_HUB_KERNELS"] = "0"
    has_missed = False
    for model in options.models:
        job, bare, checked = [sys.executable, str(JOB), model], [], []
        for _ in range(options.repeats):
            with bare_card() as variables:
                output = subprocess.check_output(job, env=variables, text=True)
            bare.append(seconds_and_peak(output))
            checked.append(seconds_and_peak(willfit.check(job, gpu=CARD, no_skip=True).output))
        (theirs, bare_peak), (ours, peak) = min(bare), min(checked)
        print(
            f"{model}: bare {theirs * 1e3:.2f} ms, check {ours * 1e3:.2f} ms: "
            f"{ours / theirs:.2f} times (target {TARGET}); peaks of {bare_peak:,} and {peak:,}"
        )
        has_missed |= ours / theirs > TARGET or peak != bare_peak
    sys.exit(has_missed)


if __name__ == "__main__":
    main()
