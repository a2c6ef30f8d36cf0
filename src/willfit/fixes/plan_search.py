"""Measures the settings of a job that has been checked, and looks for plans and batches."""

from collections.abc import Callable

from willfit.fixes.plans import apply_edits, best_first, card_plan, ranked_plans
from willfit.fixes.remedies.offers import Offers
from willfit.fixes.remedies.saved import saved_plan
from willfit.fixes.request import FixRequest
from willfit.fixes.result import (
    Fixes,
    LargestBatch,
    Plan,
    Point,
    SettingEffect,
    UntriedSetting,
)
from willfit.fixes.search.batches import largest_batch
from willfit.fixes.search.fitting_changes import ChangeSearch
from willfit.fixes.search.reasons import Reasons
from willfit.fixes.search.survey import Measurement, Survey
from willfit.fixes.settings.discovery import find_settings
from willfit.fixes.settings.roles import Role, is_quantity, role_of
from willfit.fixes.settings.selection import choose
from willfit.fixes.settings.setting import Changes, Setting
from willfit.fixes.trials.preloading import modules_to_preload
from willfit.fixes.trials.runner import Trial, Trials, in_parallel
from willfit.formats.journal.setting_sources import SettingSources
from willfit.formats.plan import dump_plan
from willfit.saving import write_output


class PlanSearch:
    """It may be cancelled at any point, and then concludes with what it has."""

    def __init__(
        self, request: FixRequest, trials: Trials, baseline: Trial, sources: list[SettingSources]
    ) -> None:
        self._request, self._trials = request, trials
        self._baseline, self._sources = baseline, sources
        uses_torch = any(s.framework and s.framework.name == "torch" for s in baseline.run.stages)
        found = find_settings(request.command, sources, uses_torch)
        self._settings, wanted, self._untried = choose(found, request.wishes, request.keep)
        modules = modules_to_preload(request.command, sources, baseline)
        self._survey = Survey(trials, baseline, wanted, modules)
        self._changes = ChangeSearch(trials, baseline, self._survey, self._add_plan)
        self._reasons = Reasons(baseline, self._survey, sources)
        self._offers = Offers(trials, baseline, request.remedies, request.save)
        self._fitting: list[Trial] = []
        self._plans: list[tuple[Plan, Changes]] = []
        self._card_plans: list[Plan] = []
        self._batches: list[LargestBatch] = []
        self._is_complete = False

    def plans_so_far(self) -> list[Plan]:
        return best_first([plan for plan, _ in self._plans] + self._offers.plans)

    def carry_out(self) -> None:
        is_too_large = not self._baseline.has_room
        takes_remedies = not self._baseline.run.is_distributed
        first = [lambda: self._changes.try_batch_first(self._settings)] * is_too_large
        _together([*first, self._measure])
        plans = [self._changes.plan, self._find_card] * is_too_large
        plans += [self._offers.find_best] * takes_remedies
        _together([*plans, self._find_largest_batches])
        keeps_results = any(plan.same_results for plan, _ in self._plans)
        if is_too_large and takes_remedies and not keeps_results:
            self._offers.find_inexact()
        self._is_complete = True

    def _measure(self) -> None:
        self._survey.measure_all(self._settings)
        self._reasons.look_behind_caches()

    def _add_plan(self, trial: Trial) -> None:
        self._fitting.append(trial)
        self._plans = ranked_plans(self._fitting[:], self._baseline, self._changes.is_gentle)

    def _find_card(self) -> None:
        if plan := card_plan(self._trials, self._baseline):
            self._card_plans.append(plan)

    def _find_largest_batches(self) -> None:
        baseline, cards = self._baseline, self._request.cards
        batches = [
            (role_of(setting) is not Role.BATCH, measurement.is_idle, index, setting)
            for index, (setting, measurement) in enumerate(self._survey.in_order())
            if role_of(setting) in (Role.BATCH, Role.EVALUATION_BATCH)
            and is_quantity(setting)
            and measurement.trials
            and self._survey.changes_any_tensor(measurement)
        ]
        if batches and (baseline.has_room or len(cards) > 1):
            batch = min(batches)[-1]
            self._batches = in_parallel(
                lambda c: largest_batch(self._trials, baseline, batch, c), cards
            )

    def conclude(self) -> Fixes:
        measured = dict(self._survey.in_order())
        effects = [self._effect(each) for each in measured.values() if each.trials or each.is_idle]
        untried = self._untried + [
            UntriedSetting(
                setting.name, setting.where, self._why_untried(setting, measured.get(setting))
            )
            for setting in self._settings
            if setting not in measured
            or not (measured[setting].trials or measured[setting].is_idle)
        ]
        return Fixes(
            check=self._baseline.result,
            settings=sorted(
                effects,
                key=lambda e: (not e.matters, min(p.need_bytes for p in e.points) * e.matters),
            ),
            untried=untried,
            plans=self.plans_so_far() + self._card_plans,
            largest_batches=self._batches,
            applied=self._apply_best(),
            saved=self._save_plan(),
            complete=self._is_complete,
        )

    def _apply_best(self) -> list[str]:
        if not (self._request.applies and self._is_complete and self._plans):
            return []
        plan, changes = self._plans[0]
        return apply_edits(changes) if plan.verified else []

    def _save_plan(self) -> str:
        best, name = self._offers.best, self._request.save
        if best and name:
            plan = saved_plan(best.trial, best.remedies, best.cost, self._sources)
            write_output(name, dump_plan(plan))
        return name if best else ""

    def _effect(self, measurement: Measurement) -> SettingEffect:
        setting, baseline = measurement.setting, self._baseline
        alone = self._trials.on_card(baseline.run.card, lambda changes: set(changes) == {setting})
        needs = {t.changes[setting]: t.result.need_bytes for t in reversed(alone) if not t.problem}
        points = [Point(setting.value, baseline.result.need_bytes)]
        points += [Point(value, need) for value, need in needs.items()]
        if all(type(point.value) in (int, float) for point in points):
            points.sort(key=lambda point: float(point.value or 0))
        matters, why = self._reasons.judge(measurement)
        return SettingEffect(setting.name, setting.value, setting.where, matters, why, points)

    def _why_untried(self, setting: Setting, measurement: Measurement | None) -> str:
        if measurement:
            return measurement.problem
        if self._survey.values_for(setting):
            return "there was no time for it"
        return "no other value is known to be safe; --vary can give some"


def _together(tasks: list[Callable[[], None]]) -> None:
    in_parallel(lambda task: task(), tasks)
