"""The remedies that change the numbers: their names, and which are worth offering."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from willfit.errors import UsageError
from willfit.fixes.trials.trial import Trial, trains
from willfit.protocol.remedies import Remedies

_FREEZE = re.compile(r"freeze(?:=([1-9]\d?)%?)?")
_SHARES = (50, 75, 90)
NOTES = {
    "16-bit": "Products are rounded to bfloat16; weights stay in 32 bits.",
    "8-bit-optimizer": "Adam's state is rounded to 8 bits, and its checkpoints need bitsandbytes.",
    "freeze": "Only for fine-tuning: frozen weights stay as they are.",
}


def named_remedies(names: Sequence[str]) -> Remedies:
    remedies = Remedies()
    for name in names:
        if name == "16-bit":
            remedies = replace(remedies, sixteen_bit=True)
        elif name == "8-bit-optimizer":
            remedies = replace(remedies, eight_bit_optimizer=True)
        elif freeze := _FREEZE.fullmatch(name):
            remedies = replace(remedies, frozen_share=int(freeze[1] or _SHARES[0]) / 100)
        else:
            raise UsageError(
                f"--remedy takes 16-bit, 8-bit-optimizer or freeze=PERCENT, not {name!r}. "
                "Those that keep the results are chosen for you."
            )
    return remedies


def likely_enough(baseline: Trial) -> Iterator[str]:
    """The names of those that might, alone, take enough off the peak."""
    peak, run = baseline.result.peak, baseline.run
    if not peak or any(stage.allocator.bfc for stage in run.stages):
        return
    excess, parts = baseline.high - baseline.room, peak.parts
    passing = parts["activations"] + parts["temporaries"]
    is_wide = any(each.dtype == "float32" for each in peak.largest if each.kind == "activations")
    if is_wide and run.card.compute_capability >= (8, 0) and passing / 2 > excess:
        yield "16-bit"
    optimizers = {
        n.detail for stage in run.stages for n in stage.notes if n.kind == "has-optimizer"
    }
    updating = parts["temporaries"] * (peak.phase == "optimizer")
    if optimizers & {"Adam", "AdamW"} and 0.75 * parts["optimizer"] + updating > excess:
        yield "8-bit-optimizer"
    trained = passing + parts["optimizer"] + parts["gradients"]
    shares = [share for share in _SHARES if trained * (share - 10) / 100 > excess]
    if trains(run) and optimizers and shares:
        yield f"freeze={shares[0]}"
