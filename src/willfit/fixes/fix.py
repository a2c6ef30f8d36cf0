"""One whole search: the job as it is, then the plans, while the user sees it progress."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import replace
from typing import TypeVar

from willfit.analysis.result import Verdict
from willfit.fixes.plan_search import PlanSearch
from willfit.fixes.remedies.host import host_memory
from willfit.fixes.request import FixRequest
from willfit.fixes.result import (
    CardCount,
    Fixes,
    FixProgress,
    Plan,
)
from willfit.fixes.search.card_counts import count_cards
from willfit.fixes.settings.changes import describe
from willfit.fixes.trials.runner import CancelledError, Trial, Trials, in_parallel
from willfit.formats.capture import CardSpec
from willfit.formats.journal.setting_sources import SettingSources
from willfit.launch.process.signals import Interruptions

Outcome = TypeVar("Outcome")

# Unlike in a report, "tight" comes before "unknown": a setting can make room, but not close a gap.
_MOST_IN_NEED_FIRST: tuple[Verdict, ...] = ("does-not-fit", "tight", "unknown", "fits")
_MOST_JOBS, _MEMORY_FOR_EACH = 8, 4 << 30
_TICK_SECONDS = 0.1


def find_fixes(request: FixRequest) -> Fixes:
    jobs = request.jobs or max(1, _default_jobs() // min(request.options.gpus, 4))  # for its ranks
    with (
        Interruptions() as interruptions,
        closing(Trials(request.command, request.options, jobs)) as trials,
    ):
        waiter = _Waiter(trials, interruptions, request.on_progress)
        fixes = _search(request, trials, waiter)
        return replace(fixes, trials=len(trials.runs), seconds=round(waiter.seconds, 2))


def _default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    return max(1, min(cores, _MOST_JOBS, host_memory() // _MEMORY_FOR_EACH))


class _Waiter:
    """Runs a task in a thread, so that this one can tell of progress and notice Ctrl-C."""

    def __init__(
        self,
        trials: Trials,
        interruptions: Interruptions,
        on_progress: Callable[[FixProgress], None] | None,
    ) -> None:
        self._trials, self._interruptions, self._on_progress = trials, interruptions, on_progress
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def run(self, task: Callable[[], Outcome], plans: Callable[[], list[Plan]] = list) -> Outcome:
        with ThreadPoolExecutor(1) as pool:
            work = pool.submit(task)
            try:
                while not self._interruptions.happened and not wait([work], _TICK_SECONDS).done:
                    if self._on_progress:
                        self._on_progress(self._progress(plans()))
            except BaseException:
                self._trials.cancelled.set()
                raise
            if self._interruptions.happened:
                self._trials.cancelled.set()
        return work.result()

    def _progress(self, plans: list[Plan]) -> FixProgress:
        changes = list(self._trials.latest.items())
        trying = ", ".join(describe(*change) for change in changes) or "the job as it is"
        trying = f"{len(changes)} settings at once" if len(changes) > 3 else trying
        return FixProgress(self.seconds, len(self._trials.runs), trying, plans)


def _search(request: FixRequest, trials: Trials, waiter: _Waiter) -> Fixes:
    card, *other_cards = request.cards
    baseline, sources = waiter.run(lambda: _check_as_it_is(trials, card))
    counts: list[CardCount] = []
    search = None
    with suppress(CancelledError):
        if not baseline.problem:
            baseline = waiter.run(lambda: _most_in_need(trials, baseline, other_cards))
        if baseline.result.first_failure or not baseline.problem:
            if baseline.run.is_distributed:
                waiter.run(lambda: counts.extend(count_cards(trials, baseline)))
            search = PlanSearch(request, trials, baseline, sources)
            waiter.run(search.carry_out, search.plans_so_far)
    fixes = search.conclude() if search else Fixes(baseline.result)
    return replace(fixes, card_counts=sorted(counts, key=lambda count: count.gpus))


def _check_as_it_is(trials: Trials, card: CardSpec) -> tuple[Trial, list[SettingSources]]:
    sources: list[SettingSources] = []

    def keep(latest: list[SettingSources]) -> None:
        sources[:] = latest  # the job may be run more than once

    return trials.first(card, replace(trials.options, on_setting_sources=keep)), sources


def _most_in_need(trials: Trials, first: Trial, other_cards: list[CardSpec]) -> Trial:
    checks = [first, *in_parallel(lambda card: trials.run({}, card, cold=True), other_cards)]
    return min(checks, key=lambda t: (_MOST_IN_NEED_FIRST.index(t.result.verdict), t.room - t.high))
