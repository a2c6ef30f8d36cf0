"""Runs the job with changed settings, several at a time, and remembers each answer."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from queue import Queue
from typing import TypeVar

from willfit.analysis import analyse
from willfit.analysis.interpreting import interpreted
from willfit.analysis.reruns import skipping_may_have_broken
from willfit.analysis.result import Result
from willfit.fixes.settings.changes import changed_command, variation_for
from willfit.fixes.settings.setting import Changes, InEnvironment, InFile, InImages
from willfit.formats.capture import Capture, CardSpec, Run
from willfit.formats.journal.op_trace import OpTrace
from willfit.launch import Options, dry_run
from willfit.launch.warm import ColdError, WarmRunner
from willfit.protocol.remedies import Remedies
from willfit.protocol.settings import OpTraceDepth

Item = TypeVar("Item")
Answer = TypeVar("Answer")
_BREAKDOWNS = {"script-failed", "timeout", "no-gpu-use", "disk-full", "interrupted"}


class CancelledError(Exception):
    """The user has interrupted the search."""


@dataclass(frozen=True, eq=False)
class Trial:
    changes: Changes
    run: Run
    result: Result
    is_whole: bool
    is_cold: bool  # started as the user would start it
    problem: str  # why it did not do the job

    @property
    def allocated(self) -> int:
        return max((stage.allocated_bytes for stage in self.result.stages), default=0)

    @cached_property
    def sizes(self) -> set[tuple[str, int]]:
        """Of all its tensors, by phase: half a training batch may be the one that is evaluated."""
        return {
            (stage.sites[site].phase, size)
            for stage in self.run.stages
            for site, size in zip(stage.allocations.site, stage.allocations.requested, strict=True)
        }

    @property
    def high(self) -> int:
        return self.result.need_range_bytes[1]

    @property
    def room(self) -> int:
        return self.result.card.capacity_bytes - self.result.card.in_use_bytes

    @property
    def has_room(self) -> bool:
        """As far as was seen."""
        is_judged = self.result.verdict in ("fits", "unknown") and not self.run.was_refused
        return not self.problem and is_judged and self.high <= self.room


class Trials:
    def __init__(self, command: list[str], options: Options, jobs: int) -> None:
        self.command, self.cancelled = command, threading.Event()
        self.options = replace(options, cancelled=self.cancelled)
        self.finished: list[Trial] = []
        self.runs: list[tuple[Changes, CardSpec]] = []
        self.latest: Changes = {}
        self._preloaded: tuple[CardSpec, list[str]] | None = None
        self._slots: Queue[list[WarmRunner]] = Queue()  # each holds a runner, once it has made one
        for _ in range(jobs):
            self._slots.put([])
        self._locks: dict[object, threading.Lock] = defaultdict(threading.Lock)

    def close(self) -> None:
        while not self._slots.empty():
            for runner in self._slots.get():
                runner.close()

    def warm_up(self, card: CardSpec, modules: list[str]) -> None:
        self._preloaded = (card, modules) if modules else None

    def rehearse(self, card: CardSpec, steps: int | None) -> Trial | None:
        """The job as it is, but warm and cut short as trials will be."""
        options = replace(self.options, steps=steps)
        with self._slot() as slot:
            warm = self._run_warm(slot, {}, self.command, card, options)
            if not warm and not steps:
                return None
            run, output = warm or dry_run(self.command, card, options)
        self.runs.append(({}, card))
        return self._judge({}, card, run, output, is_whole=False, is_cold=not warm)

    def first(self, card: CardSpec, options: Options) -> Trial:
        """The job as it is."""
        run, output = dry_run(self.command, card, options)
        self.runs.append(({}, card))
        self.finished.append(self._judge({}, card, run, output, is_whole=True, is_cold=True))
        return self.finished[-1]

    def run(
        self, changes: Changes, card: CardSpec, steps: int | None = None, cold: bool = False
    ) -> Trial:
        with self._locks[frozenset(changes.items()), card.compute_capability]:
            known = self._known(changes, card, steps is None, cold)
            if known:
                return known
            command = changed_command(self.command, changes)
            options = replace(self.options, steps=steps, variation=variation_for(changes))
            with self._slot() as slot:
                self.latest = changes
                warm = None if cold else self._run_warm(slot, changes, command, card, options)
                run, output = warm or dry_run(command, card, options)
            if self.cancelled.is_set():
                raise CancelledError
            self.runs.append((changes, card))
            is_whole = not any(stage.stopped == "steps" for stage in run.stages)
            trial = self._judge(changes, card, run, output, is_whole, is_cold=not warm)
            self.finished.append(trial)
            return trial

    def remedied(
        self, remedies: Remedies, card: CardSpec, steps: int | None, subject: OpTraceDepth
    ) -> tuple[Trial, dict[str, OpTrace]]:
        """With what was studied in each stage. A survey proves nothing, so it may start warm."""
        op_traces: dict[str, OpTrace] = {}
        options = replace(self.options, steps=steps, remedies=remedies, op_traces=subject)
        options = replace(options, hard=options.hard and not steps)
        options = replace(options, on_op_traces=op_traces.update if subject else None)
        with self._slot() as slot:
            may_be_warm = steps and not self.options.hard
            warm = self._run_warm(slot, {}, self.command, card, options) if may_be_warm else None
            run, output = warm or dry_run(self.command, card, options)
        if self.cancelled.is_set() or run.ending == "interrupted":
            raise CancelledError
        self.runs.append(({}, card))
        return self._judge({}, card, run, output, not steps, not warm), op_traces

    def _known(self, changes: Changes, card: CardSpec, whole: bool, cold: bool) -> Trial | None:
        for trial in self.on_card(card, lambda other: other == changes)[:1]:
            is_final = trial.is_whole and (trial.is_cold or not cold)
            if is_final or not whole or not trial.has_room:
                return trial
        return None

    def on_card(self, card: CardSpec, wanted: Callable[[Changes], bool]) -> list[Trial]:
        """Those so far, the best founded first. A run on a like card is judged again."""
        found = []
        for trial in [trial for trial in self.finished if wanted(trial.changes)]:
            run = trial.run
            is_alike = run.card.compute_capability == card.compute_capability
            is_general = not (run.hard or run.adapted_to_card)
            if run.card == card:
                found.append(trial)
            elif is_alike and is_general:
                result = analyse(Capture(self.command, [card], self.options.in_use, [run]))
                was_cut = any(stage.stopped for stage in run.stages)
                found.append(replace(trial, result=result, is_whole=not was_cut))
        return sorted(found, key=lambda trial: (not trial.is_whole, not trial.is_cold))

    @contextmanager
    def _slot(self) -> Iterator[list[WarmRunner]]:
        slot = self._slots.get()
        try:
            if self.cancelled.is_set():
                raise CancelledError
            yield slot
        finally:
            self._slots.put(slot)

    def _run_warm(
        self,
        slot: list[WarmRunner],
        changes: Changes,
        command: list[str],
        card: CardSpec,
        options: Options,
    ) -> tuple[Run, str] | None:
        homes = [setting.home for setting in changes]
        edits_shell = any(isinstance(h, InFile) and h.file.text.startswith("#!/bin") for h in homes)
        acts_at_start = any(isinstance(home, InEnvironment | InImages) for home in homes)
        preloaded = self._preloaded
        if not preloaded or preloaded[0] != card or acts_at_start or edits_shell:
            return None
        try:
            if not slot:
                slot.append(WarmRunner(self.command, card, self.options, preloaded[1]))
            run, output = slot[0].run(command, options)
        except ColdError:
            self._preloaded = None
            return None
        return None if skipping_may_have_broken(run) else (run, output)

    def _judge(
        self, changes: Changes, card: CardSpec, run: Run, output: str, is_whole: bool, is_cold: bool
    ) -> Trial:
        command, run = changed_command(self.command, changes), interpreted(run)
        result = replace(
            analyse(Capture(command, [card], self.options.in_use, [run])), output=output
        )
        return Trial(changes, run, result, is_whole, is_cold, self._problem(run, result))

    def _problem(self, run: Run, result: Result) -> str:
        if run.was_refused:
            return ""
        for gap in result.gaps:
            # A loop that cannot be skipped has still shown what its steps need.
            if gap.kind in _BREAKDOWNS and not (gap.kind == "timeout" and result.peak):
                return gap.text.partition(". ")[0].rstrip(".")
        if self.finished and trains(self.finished[0].run) and not trains(run):
            return "the job no longer trains"
        return ""


def trains(run: Run) -> bool:
    return any(site.phase == "backward" for stage in run.stages for site in stage.sites)


def in_parallel(work: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    """Each gets a thread, which mostly waits for its turn to run a trial."""
    items = list(items)
    with ThreadPoolExecutor(max(1, len(items))) as pool:
        return list(pool.map(work, items))
