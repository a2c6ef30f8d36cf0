"""A run of the job under some remedies, and what it says about the next one to try."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from willfit.analysis.measures.need import StageNeed
from willfit.fixes.remedies.costs import step_bounds, step_costs
from willfit.fixes.trials.runner import Extent, Trials
from willfit.fixes.trials.trial import Trial
from willfit.formats.journal.op_trace import OpTrace
from willfit.formats.plan import Cost
from willfit.protocol.remedies import Remedies
from willfit.protocol.settings import OpTraceDepth

_CAUTION = 0.005  # of the room
_ALIKE = 0.02


@dataclass(frozen=True, eq=False)
class Attempt:
    remedies: Remedies
    trial: Trial
    op_traces: dict[str, OpTrace]

    @cached_property
    def stage_needs(self) -> list[StageNeed]:
        """Of the stages that use PyTorch."""
        run, in_use = self.trial.run, self.trial.result.card.in_use_bytes
        stages = [stage for stage in run.stages if stage.events and not stage.allocator.bfc]
        return [StageNeed(stage, run, in_use) for stage in stages]

    @cached_property
    def costs(self) -> list[Cost]:
        return step_costs(self.trial.run, self.op_traces)

    @property
    def refused(self) -> list[str]:
        """The keys of the remedies that would have changed the results."""
        return sorted({name for op_trace in self.op_traces.values() for name in op_trace.refused})

    @property
    def is_costed(self) -> bool:
        return bool(self.op_traces)

    @property
    def cost(self) -> Cost:
        return max(self.costs, key=lambda cost: cost.estimated_slowdown, default=Cost())

    def target(self, stage_need: StageNeed) -> float:
        """The allocated bytes at which a stage would just fit, if its overheads kept in step."""
        card = self.trial.run.card
        high, pool = stage_need.need_range(card)[1], stage_need.pool_range(card)[1]
        fixed = high - pool + stage_need.scratch_margin * stage_need.stage.allocator.expandable
        room = self.trial.room * (1 - _CAUTION) - fixed
        return stage_need.usage.allocated_bytes * room / (high - fixed)

    def new_peaks(self, stage_need: StageNeed) -> list[int]:
        """The steps that are too large, and unlike every earlier one."""
        steps, allocated = dict(stage_need.stage.steps), stage_need.usage.allocated_after
        target, seen = self.target(stage_need), dict[int, int]()
        for start, end in step_bounds(stage_need.stage):
            peak = int(allocated[start:end].max())
            if peak > target and all(abs(peak - other) > _ALIKE * peak for other in seen):
                seen[peak] = steps[start]
        return list(seen.values())

    def too_large(self) -> list[StageNeed]:
        card = self.trial.run.card
        return [each for each in self.stage_needs if each.need_range(card)[1] > self.trial.room]


Runner = Callable[[Remedies, Extent, OpTraceDepth], Attempt]


def runner_for(trials: Trials, baseline: Trial) -> Runner:
    """A run in which a remedy refused proves nothing, even if the script caught the error."""
    refused: set[str] = set()

    def run(remedies: Remedies, extent: Extent, subject: OpTraceDepth) -> Attempt:
        if "loss_piece_bytes" in refused:
            remedies = replace(remedies, loss_piece_bytes=0)
        attempt = Attempt(remedies, *trials.remedied(remedies, baseline.run.card, extent, subject))
        refused.update(attempt.refused)
        if "loss_piece_bytes" in attempt.refused:  # the others may be enough
            return run(remedies, extent, subject)
        if attempt.refused:
            problem = f"`{attempt.refused[0]}` would change the results"
            return replace(attempt, trial=replace(attempt.trial, problem=problem))
        return attempt

    return run
