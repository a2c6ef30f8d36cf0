"""Time `fix` on jobs of several kinds, each against one `check` of it.

Exits with 1 if a ratio is over its target, or a search did not run to its end. Arguments choose
jobs by name. "stylegan2" needs stylegan2-pytorch, and runs only if it is named.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import willfit

FIRST_PLAN, WHOLE_SEARCH, STYLEGAN2_SECONDS = 2, 4, 300
ROOT = Path(__file__).resolve().parents[2]
JOBS = {
    "thirty-settings": ("RTX 2060", "benchmarks/fix/job.py --batch-size 32"),
    "one-flag": ("RTX 2060", "examples/train.py"),
    "config-file": ("T4", "examples/ignored_setting.py"),
    "late-peak": ("RTX 2060", "benchmarks/fix/late_job.py"),
}
STYLEGAN2 = (
    "--data data --image-size 512 --network-capacity 10 --attn-layers 1 --batch-size 1 "
    "--gradient-accumulate-every 2 --num-image-tiles 2"
)


def check_seconds(command: list[str], card: str) -> float:
    began = time.monotonic()
    willfit.check(command, gpu=card, offline=True)
    return time.monotonic() - began


def measure(name: str, command: list[str], card: str, checks: int) -> tuple[float, float, float]:
    """The seconds of a check, to the first plan, and in all. Checks come before and after."""
    seconds, with_plan = [check_seconds(command, card) for _ in range(checks - checks // 2)], []

    def note(progress: willfit.FixProgress) -> None:
        if any(plan.verified and plan.kind != "card" for plan in progress.plans):
            with_plan.append(progress.seconds)

    fixes = willfit.fix(command, gpu=card, offline=True, budget=1e6, on_progress=note)
    seconds += [check_seconds(command, card) for _ in range(checks // 2)]
    assert (fixes.exit_code, fixes.complete) == (0, True), name
    check, first = statistics.median(seconds), min([*with_plan, fixes.seconds])
    print(
        f"{name}: check {check:.1f} s; first plan {first / check:.1f} times that, and all "
        f"{fixes.seconds / check:.1f} ({fixes.seconds:.0f} s, {len(fixes.settings)} settings, "
        f"{len(fixes.plans)} plans, {fixes.trials} trials)",
        flush=True,
    )
    return check, first, fixes.seconds


def stylegan2_seconds() -> float:
    from PIL import Image

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.mkdir("data")
        for index in range(256):
            Image.new("RGB", (128, 128), (index,) * 3).save(f"data/{index}.png")
        program = str(Path(sys.executable).with_name("stylegan2_pytorch"))
        seconds = measure("stylegan2", [program, *STYLEGAN2.split()], "RTX 2080", checks=1)[-1]
        os.chdir(ROOT)
    return seconds


def main() -> None:
    print(f"targets: first plan {FIRST_PLAN} checks, all {WHOLE_SEARCH}")
    is_met = True
    for name in sys.argv[1:] or JOBS:
        if name == "stylegan2":
            is_met &= stylegan2_seconds() < STYLEGAN2_SECONDS
            continue
        card, (script, *arguments) = JOBS[name][0], JOBS[name][1].split()
        command = [sys.executable, str(ROOT / script), *arguments]
        check, first, whole = measure(name, command, card, checks=3)
        is_met &= first <= FIRST_PLAN * check and whole <= WHOLE_SEARCH * check
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
