"""Measures what each setting does to memory: the likely ones alone, and the rest in groups."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from willfit.fixes.settings.changes import can_take
from willfit.fixes.settings.roles import (
    Role,
    is_about_memory,
    is_quantity,
    role_of,
    saves_already,
    values_to_try,
)
from willfit.fixes.settings.setting import Changes, Setting, amount_of, leaf_of, other_side
from willfit.fixes.trials.runner import Trials
from willfit.fixes.trials.shortcuts import NOTABLE
from willfit.fixes.trials.trial import Trial
from willfit.fixes.trials.turns import in_parallel
from willfit.protocol.records.setting_sources import Value

_MOST_ALONE = 20
_DEEPEST_SPLIT = 6
_LARGEST_GROUP = 32


@dataclass(eq=False)
class Measurement:
    setting: Setting
    trials: dict[Value, Trial] = field(default_factory=dict)  # of this setting alone
    is_idle: bool = False  # changing it, perhaps with others, left the peak as it was
    problem: str = ""
    needs: Changes = field(default_factory=dict)  # without which it has no effect


class Survey:
    def __init__(
        self,
        trials: Trials,
        baseline: Trial,
        settings: list[Setting],
        wanted: Mapping[Setting, list[Value]],
    ) -> None:
        self._trials, self._baseline, self.wanted = trials, baseline, wanted
        self.measurements: dict[Setting, Measurement] = {}
        self.passed_over: dict[Setting, str] = {}  # with the reason
        self._sides = [each for each in settings if each.is_side]
        self._dimensions = {
            size
            for tensor in (baseline.result.peak.largest if baseline.result.peak else ())
            for size in tensor.shape or ()
        }

    def in_order(self) -> list[tuple[Setting, Measurement]]:
        """Whichever trial happened to end first."""
        pairs = list(self.measurements.items())
        return sorted(
            pairs, key=lambda pair: (-self.likelihood(pair[0]), pair[0].where, pair[0].name)
        )

    def changes_any_tensor(self, measurement: Measurement) -> bool:
        """It is in force, even if the peak lies elsewhere."""
        if not measurement.is_idle:
            return True
        return any(trial.sizes - self._baseline.sizes for trial in measurement.trials.values())

    def likelihood(self, setting: Setting) -> int:
        """0 for those that neither the name nor the capture points to."""
        role, failure = role_of(setting), self._baseline.result.first_failure
        is_in_shape = type(setting.value) is int and setting.value in self._dimensions - {1, 2, 3}
        name = rf"\b{re.escape(leaf_of(setting.name))}\b"
        is_in_condition = bool(failure and re.search(name, failure.condition))
        signs = [setting in self.wanted] * 4 + [is_about_memory(role), is_in_condition] * 2
        return sum(signs) + (is_in_shape and role is not Role.PLACE) + (role is Role.BATCH)

    def values_for(self, setting: Setting) -> list[Value]:
        """A switch or word of unknown purpose might make it another job, and is left alone."""
        role = role_of(setting)
        is_safe = self.likelihood(setting) or (is_quantity(setting) and role is not Role.PLACE)
        values = self.wanted.get(setting) or (values_to_try(setting) if is_safe else [])
        return [value for value in values if value != setting.value and can_take(setting, value)]

    def likely_first(self, settings: list[Setting]) -> list[Setting]:
        """A file's setting waits for the flag of its name, whose default it often is."""
        for setting in [each for each in settings if each not in self.wanted]:
            if why := self._why_pass_over(setting):
                self.passed_over[setting] = why
        return self._likely([each for each in settings if not _flag_for(each, settings)])

    def measure_likely(self, settings: list[Setting]) -> None:
        in_parallel(self.measure, self.likely_first(settings))

    def measure_rest(self, settings: list[Setting]) -> None:
        namesakes = {each: flag for each in settings if (flag := _flag_for(each, settings))}
        self._measure_in_groups([each for each in settings if each not in namesakes], [])
        for setting, flag in namesakes.items():
            measurement = self.measurements.get(flag)
            is_in_force = measurement and measurement.trials and not measurement.is_idle
            if is_in_force and flag.value == setting.value and not self.wanted.get(setting):
                self.passed_over[setting] = "a flag of that name and value was tried instead"
        words = [each for each in namesakes if not is_quantity(each) or each in self.wanted]
        self._measure_in_groups(list(namesakes), self._likely(words))

    def measure_allocator(self) -> None:
        """It may still help together with other changes."""
        for setting in [each for each in self.passed_over if role_of(each) is Role.ALLOCATOR]:
            self.measure(setting)

    def _unmeasured(self, settings: list[Setting]) -> list[Setting]:
        """The likeliest first."""
        done = {*self.measurements, *self.passed_over}
        rest = [each for each in settings if each not in done and self.values_for(each)]
        return sorted(rest, key=self.likelihood, reverse=True)

    def _likely(self, settings: list[Setting]) -> list[Setting]:
        likely = [s for s in self._unmeasured(settings) if self.likelihood(s)]
        return [s for s in likely if not self._is_spent(s)][: _MOST_ALONE + len(self.wanted)]

    def _measure_in_groups(self, settings: list[Setting], alone: list[Setting]) -> None:
        rest = [s for s in self._unmeasured(settings) if is_quantity(s) and s not in alone]
        groups = [rest[at : at + _LARGEST_GROUP] for at in range(0, len(rest), _LARGEST_GROUP)]
        in_parallel(self._measure_group, [[each] for each in alone] + groups)

    def _why_pass_over(self, setting: Setting) -> str:
        baseline, role = self._baseline, role_of(setting)
        least = baseline.allocated + baseline.run.card.context_bytes
        if role is Role.ALLOCATOR and least > baseline.room:  # its trial cannot be forked
            return "the gaps between tensors are less than what is lacking"
        if role is Role.MODEL and setting.is_inner:
            return "it is part of a model's own code; --vary can try it"
        return "it saves memory as it is" if saves_already(setting) else ""

    def is_in_other_stage(self, setting: Setting) -> bool:
        """A parent that only hands its settings down is no stage of its own."""
        peak, stages = self._baseline.result.peak, self._baseline.run.stages
        is_used = any(stage.used_card and stage.name in setting.stages for stage in stages)
        return is_used and peak is not None and peak.stage not in setting.stages

    def _is_spent(self, setting: Setting) -> bool:
        """It can go no lower, and the floor is too high anyway. A group's trial will do for it."""
        is_least = is_quantity(setting) and setting.value == 1 and setting not in self.wanted
        is_size = role_of(setting) in (Role.BATCH, Role.INPUT_SIZE)
        return is_least and is_size and self._baseline.result.floor_bytes > self._baseline.room

    def measure(self, setting: Setting) -> Measurement:
        with self._trials.turn():  # by when other trials may have done its work
            return self._measure(setting)

    def _measure(self, setting: Setting) -> Measurement:
        if setting in self.measurements and self.measurements[setting].trials:
            return self.measurements[setting]
        if setting in self._sides and self._are_both_sides_idle(setting):
            return self.measurements[setting]
        measurement = Measurement(setting)
        for value in [*self._lower_so_far(setting), *self.values_for(setting)]:
            trial = self.run({setting: value})
            measurement.problem = trial.problem and f"with {value}, {trial.problem}"
            if not trial.problem:
                measurement.trials[value] = trial
                if is_quantity(setting) and not self.wanted.get(setting):
                    break
        tried = measurement.trials.values()
        measurement.is_idle = bool(tried) and not any(map(self.differs, tried))
        self.measurements[setting] = measurement
        return measurement

    def _lower_so_far(self, setting: Setting) -> list[Value]:
        """A value that the search has tried does as well as a new trial."""
        if not is_quantity(setting) or self.wanted.get(setting):
            return []
        alone = self._trials.on_card(self._baseline.run.card, lambda c: set(c) == {setting})
        values = [trial.changes[setting] for trial in alone if not trial.problem]
        return [value for value in values if 2 * amount_of(value) <= setting.amount][:1]

    def _are_both_sides_idle(self, setting: Setting) -> bool:
        """One trial then does for the width and the height."""
        side = other_side(setting, self._sides)
        if not side or not all(map(self.values_for, pair := [setting, side])):
            return False
        if any(map(self.wanted.get, pair)) or not self._is_idle(trial := self._run_group(pair)):
            return False
        self.measurements.update({s: Measurement(s, {trial.changes[s]: trial}, True) for s in pair})
        return True

    def _measure_group(self, group: list[Setting], depth: int = 0) -> None:
        if len(group) == 1:
            self.measure(group[0])
        elif self._is_idle(trial := self._run_group(group)):
            self._note_idle(group)
        else:
            self._split(group, trial, depth)

    def _split(self, group: list[Setting], both: Trial, depth: int) -> None:
        """The group has an effect, which `both` shows, perhaps with idle settings beside it."""
        if len(group) == 1:
            self.measure(group[0])
        if len(group) == 1 or depth == _DEEPEST_SPLIT:
            return
        # Those whose names or types say that they have no bearing are cleared together.
        likelier = [s for s in group if role_of(s) is not Role.TASK and type(s.value) is int]
        first = likelier if 0 < len(likelier) < len(group) else group[: len(group) // 2]
        second = [setting for setting in group if setting not in first]
        trial = self._run_group(first)
        if self._is_idle(trial):
            self._note_idle(first)
            self._split(second, both, depth + 1)
            return
        self._split(first, trial, depth + 1)
        if not (both.problem or trial.problem) and _is_same_peak(both, trial):
            self._note_idle(second)  # adding them changed nothing
        else:
            self._measure_group(second, depth + 1)

    def _run_group(self, group: list[Setting]) -> Trial:
        return self.run({setting: self.values_for(setting)[0] for setting in group})

    def _is_idle(self, trial: Trial) -> bool:
        return not trial.problem and not self.differs(trial)

    def _note_idle(self, group: list[Setting]) -> None:
        self.measurements.update({each: Measurement(each, is_idle=True) for each in group})

    def run(self, changes: Changes) -> Trial:
        return self._trials.measure(changes)

    def before(self, trial: Trial) -> Trial:
        """The job as it is, run as far as the trial was."""
        return self._baseline if trial.is_whole else self._trials.shortcuts.reference

    def differs(self, trial: Trial) -> bool:
        """By tensors, which are exact; for the allocator's own settings, by need."""
        before, after = self._baseline.allocated, trial.allocated
        if any(role_of(setting) is Role.ALLOCATOR for setting in trial.changes):
            before, after = self.before(trial).result.need_bytes, trial.result.need_bytes
        return abs(after - before) > NOTABLE * before


def _is_same_peak(one: Trial, other: Trial) -> bool:
    return one.allocated == other.allocated and one.sizes == other.sizes


def _flag_for(setting: Setting, settings: list[Setting]) -> Setting | None:
    if not setting.file:
        return None
    flags = (each for each in settings if each.is_on_command)
    return next((flag for flag in flags if leaf_of(flag.key) == leaf_of(setting.key)), None)
