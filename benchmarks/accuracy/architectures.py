"""Compare the bound that one run gives for another architecture with a run on that architecture.

Exits with 1 if a run needs more than a bound. Arguments choose jobs by a part of their command.
"""

import sys
from pathlib import Path

from willfit.analysis.measures.carrying import Carrying
from willfit.analysis.measures.need import StageNeed
from willfit.analysis.verdict import card_spec
from willfit.cards import find_card
from willfit.launch import Options, dry_run
from willfit.sandbox import Protection

CARDS = ["T4", "A100 80 GB", "L40S", "H200", "RTX 5090"]
ATTENTION, MODELS = "accuracy/jobs/attention.py", "fix/job.py --steps 3"
JOBS = [
    f"{ATTENTION} float32 8 16 16 2048 64",
    f"{ATTENTION} float16 8 16 16 2048 64 mask",
    f"{ATTENTION} float16 4096 16 16 8 64",
    f"{ATTENTION} bfloat16 4 32 4 2048 128",
    f"{ATTENTION} float16 4 32 4 1024 128 mask",
    f"{ATTENTION} float16 4 8 2 2048 256",
    f"{MODELS} --amp --batch-size 16",
    f"{MODELS} --kind resnet50 --batch-size 64",
    f"{MODELS} --kind lstm --batch-size 64",
]


def main() -> None:
    cards = [card_spec(find_card(name)) for name in CARDS]
    options, ratios = Options(0, False, None, 600, Protection()), []
    for job in [job for job in JOBS if all(word in job for word in sys.argv[1:])]:
        script, *arguments = job.split()
        command = [sys.executable, str(Path(__file__).parents[1] / script), *arguments]
        runs = [dry_run(command, card, options)[0] for card in cards]
        needs = [StageNeed(run.stages[0], run, 0) for run in runs]
        print(job)
        for run, need in zip(runs, needs, strict=True):
            carrying = Carrying(need, run)
            shares = {
                card.name: there.need_range(card)[1] / carrying.most_need(card)
                for card, there in zip(cards, needs, strict=True)
                if card != run.card and carrying.holds_for(card)
            }
            ratios += shares.values()
            text = ", ".join(f"{name} {share:.2f}" for name, share in shares.items())
            print(f"  from {run.card.name}: {text or carrying.obstacle}", flush=True)
    print(f"{len(ratios)} bounds. Runs needed {min(ratios):.2f} to {max(ratios):.2f} of them.")
    sys.exit(max(ratios) > 1)


if __name__ == "__main__":
    main()
