"""One whole search: the job as it is, its settings, the plans and the largest batches."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from willfit.fixes.plans import apply_edits, best_first, card_plan, ranked_plans
from willfit.fixes.remedies.host import host_memory
from willfit.fixes.remedies.offers import Offers
from willfit.fixes.remedies.saved import saved_plan
from willfit.fixes.result import (
    CardCount,
    Fixes,
    FixProgress,
    LargestBatch,
    Plan,
    Point,
    SettingEffect,
    Untried,
)
from willfit.fixes.search.batches import largest_batch
from willfit.fixes.search.card_counts import count_cards
from willfit.fixes.search.fitting_changes import ChangeSearch
from willfit.fixes.search.reasons import Reasons
from willfit.fixes.search.survey import Measurement, Survey
from willfit.fixes.settings.changes import describe
from willfit.fixes.settings.discovery import find_settings
from willfit.fixes.settings.roles import Role, is_quantity, role_of
from willfit.fixes.settings.selection import Wish, choose
from willfit.fixes.settings.setting import Changes, Setting
from willfit.fixes.trials.preloading import modules_to_preload
from willfit.fixes.trials.runner import CancelledError, Trial, Trials, in_parallel
from willfit.formats.capture import CardSpec
from willfit.formats.journal.setting_sources import SettingSources
from willfit.formats.plan import dump_plan
from willfit.launch import Options
from willfit.launch.process.signals import Interruptions
from willfit.saving import write_output

_WORST_FIRST = ("does-not-fit", "tight", "unknown", "fits")
_MOST_JOBS, _MEMORY_FOR_EACH = 8, 4 << 30
_TICK_SECONDS = 0.1


@dataclass(frozen=True)
class Request:
    command: list[str]
    cards: list[CardSpec]
    options: Options
    wishes: list[Wish]
    keep: Sequence[str]
    jobs: int | None
    applies: bool
    on_progress: Callable[[FixProgress], None] | None
    remedies: Sequence[str] = ()
    save: str = ""


def find_fixes(request: Request) -> Fixes:
    jobs = request.jobs or max(1, _default_jobs() // min(request.options.gpus, 4))  # for its ranks
    with (
        Interruptions() as interruptions,
        closing(Trials(request.command, request.options, jobs)) as trials,
    ):
        fixing = _Fixing(request, trials)
        with ThreadPoolExecutor(1) as pool:
            work = pool.submit(fixing.carry_out)
            try:
                while not wait([work], _TICK_SECONDS).done and not interruptions.happened:
                    if request.on_progress:
                        request.on_progress(fixing.progress())
            finally:
                trials.cancelled.set()
        with suppress(CancelledError):
            work.result()
        return fixing.conclude()


def _default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    return max(1, min(cores, _MOST_JOBS, host_memory() // _MEMORY_FOR_EACH))


class _Fixing:
    def __init__(self, request: Request, trials: Trials) -> None:
        self._request, self._trials, self._began = request, trials, time.monotonic()
        self._processes: list[SettingSources] = []
        self._baseline: Trial | None = None
        self._survey: Survey | None = None
        self._planner: ChangeSearch | None = None
        self._reasons: Reasons | None = None
        self._offers: Offers | None = None
        self._settings: list[Setting] = []
        self._untried: list[Untried] = []
        self._fitting: list[Trial] = []
        self._plans: list[tuple[Plan, Changes]] = []
        self._card_plan: Plan | None = None
        self._batches: list[LargestBatch] = []
        self._counts: list[CardCount] = []
        self._is_complete = False

    def progress(self) -> FixProgress:
        changes = list(self._trials.latest.items())
        trying = ", ".join(describe(*change) for change in changes) or "the job as it is"
        trying = f"{len(changes)} settings at once" if len(changes) > 3 else trying
        seconds = time.monotonic() - self._began
        return FixProgress(seconds, len(self._trials.runs), trying, self._all_plans())

    def _all_plans(self) -> list[Plan]:
        offered = self._offers.plans if self._offers else []
        return best_first([plan for plan, _ in self._plans] + offered)

    def carry_out(self) -> None:
        baseline = self._check_as_it_is()
        if baseline.problem and not baseline.result.first_failure:
            return
        request, trials = self._request, self._trials
        is_distributed = baseline.run.is_distributed  # which no remedy is made for
        for count in count_cards(trials, baseline) if is_distributed else ():
            self._counts.append(count)
        uses_torch = any(s.framework and s.framework.name == "torch" for s in baseline.run.stages)
        found = find_settings(request.command, self._processes, uses_torch)
        self._settings, wanted, self._untried = choose(found, request.wishes, request.keep)
        modules = modules_to_preload(request.command, self._processes, baseline)
        survey = self._survey = Survey(trials, baseline, wanted, modules)
        planner = self._planner = ChangeSearch(trials, baseline, survey, self._add_plan)
        reasons = self._reasons = Reasons(baseline, survey, self._processes)
        offers = self._offers = Offers(trials, baseline, request.remedies, request.save)
        is_too_large = not baseline.has_room

        def measure() -> None:
            survey.measure_all(self._settings)
            reasons.look_behind_caches()

        _together([lambda: planner.try_batch_first(self._settings)] * is_too_large + [measure])
        plans = [planner.plan, self._find_card] * is_too_large
        plans += [offers.find_best] * (not is_distributed)
        _together([*plans, self._find_largest_batches])
        if (
            is_too_large
            and not is_distributed
            and not any(plan.same_results for plan, _ in self._plans)
        ):
            offers.find_inexact()
        self._is_complete = True

    def _check_as_it_is(self) -> Trial:
        trials, (first, *others) = self._trials, self._request.cards

        def on_setting_sources(processes: list[SettingSources]) -> None:
            self._processes = processes

        self._baseline = trials.first(
            first, replace(trials.options, on_setting_sources=on_setting_sources)
        )
        if not self._baseline.problem:
            checks = [self._baseline, *in_parallel(lambda c: trials.run({}, c, cold=True), others)]
            self._baseline = min(
                checks, key=lambda t: (_WORST_FIRST.index(t.result.verdict), t.room - t.high)
            )
        return self._baseline

    def _add_plan(self, trial: Trial) -> None:
        assert self._baseline
        assert self._planner
        self._fitting.append(trial)
        self._plans = ranked_plans(self._fitting[:], self._baseline, self._planner.is_gentle)

    def _find_card(self) -> None:
        assert self._baseline
        self._card_plan = card_plan(self._trials, self._baseline)

    def _find_largest_batches(self) -> None:
        assert self._baseline
        assert self._survey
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
        assert self._baseline
        measured = dict(self._survey.in_order()) if self._survey else {}
        effects = [self._effect(each) for each in measured.values() if each.trials or each.is_idle]
        untried = self._untried + [
            Untried(setting.name, setting.where, self._why_untried(setting, measured.get(setting)))
            for setting in self._settings
            if setting not in measured
            or not (measured[setting].trials or measured[setting].is_idle)
        ]
        applied = []
        if (
            self._request.applies
            and self._is_complete
            and self._plans
            and self._plans[0][0].verified
        ):
            applied = apply_edits(self._plans[0][1])
        return Fixes(
            check=self._baseline.result,
            settings=sorted(
                effects,
                key=lambda e: (not e.matters, min(p.need_bytes for p in e.points) * e.matters),
            ),
            untried=untried,
            plans=self._all_plans() + list(filter(None, [self._card_plan])),
            largest_batches=self._batches,
            applied=applied,
            saved=self._save_plan(),
            trials=len(self._trials.runs),
            seconds=round(time.monotonic() - self._began, 2),
            complete=self._is_complete,
            card_counts=sorted(self._counts, key=lambda count: count.gpus),
        )

    def _save_plan(self) -> str:
        best, name = self._offers and self._offers.best, self._request.save
        if best and name:
            plan = saved_plan(best.trial, best.remedies, best.cost, self._processes)
            write_output(name, dump_plan(plan))
        return name if best else ""

    def _effect(self, measurement: Measurement) -> SettingEffect:
        assert self._baseline
        assert self._reasons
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
        assert self._survey
        if measurement:
            return measurement.problem
        if self._survey.values_for(setting):
            return "there was no time for it"
        return "no other value is known to be safe; --vary can give some"


def _together(tasks: list[Callable[[], None]]) -> None:
    in_parallel(lambda task: task(), tasks)
