"""The plans for `willfit run` that `fix` lists beside its changed settings."""

from collections.abc import Sequence

from willfit.fixes.remedies.attempts import Attempt, runner_for
from willfit.fixes.remedies.inexact import NOTES, likely_enough, named_remedies
from willfit.fixes.remedies.planner import plan_remedies
from willfit.fixes.remedies.wording import describe_cost, describe_remedies
from willfit.fixes.result import Plan
from willfit.fixes.trials.runner import Trials
from willfit.fixes.trials.trial import Trial
from willfit.fixes.trials.turns import in_parallel


class Offers:
    def __init__(self, trials: Trials, baseline: Trial, asked: Sequence[str], file: str) -> None:
        """`asked` are the user's --remedy, and `file` is where the plan will be saved."""
        self._run, self._baseline = runner_for(trials, baseline), baseline
        self._asked, self._file = asked, file
        self.best: Attempt | None = None
        self.plans: list[Plan] = []

    def find_best(self) -> None:
        self.best = plan_remedies(self._run, self._baseline, named_remedies(self._asked))
        if self.best and self.best.trial is not self._baseline:
            self.plans.insert(0, _plan(self.best, self._asked, self._file))

    def find_inexact(self) -> None:
        def offer(name: str) -> None:
            attempt = self._run(named_remedies([name]), None, "")
            if attempt.trial.has_room:
                self.plans.append(_plan(attempt, [name], ""))

        in_parallel(offer, [] if self._asked else likely_enough(self._baseline))


def _plan(attempt: Attempt, names: Sequence[str], file: str) -> Plan:
    result = attempt.trial.result
    options = ["--plan", file] if file else [word for n in names for word in ("--remedy", n)]
    notes = [NOTES[name.partition("=")[0]] for name in names]
    notes += [describe_cost(attempt.cost, attempt.costs)] * attempt.is_costed
    notes += [f"Not verified: {gap.text}" for gap in result.gaps[:1]]
    return Plan(
        kind="changes-training" if names else "remedies",
        command=["willfit", "run", *options, "--", *result.command],
        changes=describe_remedies(attempt.remedies),
        same_results=not names,
        need_bytes=result.need_bytes,
        verified=result.verdict == "fits",
        card=result.card.name,
        note=" ".join(notes),
        estimated_slowdown=attempt.cost.estimated_slowdown if attempt.is_costed else None,
    )
