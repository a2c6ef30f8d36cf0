"""Sides of branches that the job did not take, and that need more than the job did."""

import os
from dataclasses import replace
from typing import NamedTuple

from willfit.analysis.measures.bfc_need import need_of_stage
from willfit.analysis.measures.need import StageNeed
from willfit.analysis.result import Remark
from willfit.formats.capture import Run, TriedSide
from willfit.units import size_text

_NOTABLY = 1.01


class Harm(NamedTuple):
    stage_need: StageNeed
    instead_of: StageNeed
    remark: Remark


def harmful_trials(run: Run, stage_needs: list[StageNeed], in_use: int) -> list[Harm]:
    by_name = {stage_need.stage.name: stage_need for stage_need in stage_needs}
    pairs = ((trial, by_name.get(trial.stage.name)) for trial in run.trials)
    harms = [_harm(trial, plain, run, in_use) for trial, plain in pairs if plain]
    return [
        harm
        for harm in harms
        if harm.stage_need.usage.allocated_bytes > harm.instead_of.usage.allocated_bytes * _NOTABLY
    ]


def _harm(trial: TriedSide, plain: StageNeed, run: Run, in_use: int) -> Harm:
    stage = replace(trial.stage, ended=plain.stage.ended, exit_code=0)
    stages = [stage if each is plain.stage else each for each in run.stages]
    stage_need = need_of_stage(stage, replace(run, stages=stages), in_use)
    there, here = (size_text(each.usage.allocated_bytes) for each in (stage_need, plain))
    text = (
        f"The real job may go another way here than the dry run did: `{trial.code}` Tried out of "
        f"turn, that takes {there} of tensors, against {here} without. It counts in the need."
    )
    return Harm(stage_need, plain, Remark("tried-branch", text, os.path.basename(trial.where)))
