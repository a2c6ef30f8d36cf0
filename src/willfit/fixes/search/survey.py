"""Measures what each setting does to memory: the likely ones alone, and the rest in groups."""

import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from willfit.fixes.settings.changes import can_take
from willfit.fixes.settings.roles import Role, is_about_memory, is_quantity, role_of, values_to_try
from willfit.fixes.settings.setting import Changes, Setting, leaf_of
from willfit.fixes.trials.runner import Trial, Trials, in_parallel
from willfit.protocol.records.setting_sources import Value

NOTABLE = 0.01  # of the peak
_FIRST_STEPS = 4
_MOST_ALONE = 20
_DEEPEST_SPLIT = 5
_LARGEST_GROUP = 32


@dataclass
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
        wanted: Mapping[Setting, list[Value]],
        modules: list[str],
    ) -> None:
        self._trials, self._baseline, self.wanted = trials, baseline, wanted
        self._steps: int | None = None
        self._modules: list[str] | None = modules  # to preload; None once that is done
        self._preparing = threading.Lock()
        self.measurements: dict[Setting, Measurement] = {}
        self._dimensions = {
            size
            for tensor in (baseline.result.peak.largest if baseline.result.peak else ())
            for size in tensor.shape or ()
        }

    def _find_shortcuts(self, modules: list[str]) -> None:
        """Warm starts, and stopping after an early peak: each only if it shows the same peak."""
        card, stages = self._baseline.run.card, self._baseline.result.stages
        early = max(
            (size for s in stages for step, size in s.step_peaks if step < _FIRST_STEPS - 1),
            default=0,
        )
        is_long = any(stage.steps - stage.steps_skipped > 2 * _FIRST_STEPS for stage in stages)
        may_stop = is_long and early >= (1 - NOTABLE) * self._baseline.allocated
        steps = _FIRST_STEPS if may_stop else None
        if not modules and len(stages) == 1:  # it is then the very same run, cut short
            self._steps = steps
            return
        self._trials.warm_up(card, modules)
        rehearsal = self._trials.rehearse(card, steps)
        if rehearsal and not rehearsal.problem and not self.differs(rehearsal):
            self._steps = steps
        else:
            self._trials.warm_up(card, [])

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

    def measure_all(self, settings: list[Setting]) -> None:
        ranked = sorted(filter(self.values_for, settings), key=self.likelihood, reverse=True)
        alone = [each for each in ranked if self.likelihood(each) and not self._is_spent(each)]
        alone = alone[: _MOST_ALONE + len(self.wanted)]
        rest = [each for each in ranked if each not in alone and is_quantity(each)]
        groups = [rest[at : at + _LARGEST_GROUP] for at in range(0, len(rest), _LARGEST_GROUP)]
        in_parallel(self._measure_group, [[each] for each in alone] + groups)

    def _is_spent(self, setting: Setting) -> bool:
        """It can go no lower, and the floor is too high anyway. A group's trial will do for it."""
        is_least = is_quantity(setting) and setting.value == 1 and setting not in self.wanted
        is_size = role_of(setting) in (Role.BATCH, Role.INPUT_SIZE)
        return is_least and is_size and self._baseline.result.floor_bytes > self._baseline.room

    def measure(self, setting: Setting) -> Measurement:
        measurement = Measurement(setting)
        for value in self.values_for(setting):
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

    def _measure_group(self, group: list[Setting], depth: int = 0) -> None:
        if len(group) == 1:
            self.measure(group[0])
            return
        trial = self.run({setting: self.values_for(setting)[0] for setting in group})
        if not trial.problem and not self.differs(trial):
            self.measurements.update({each: Measurement(each, is_idle=True) for each in group})
        elif depth < _DEEPEST_SPLIT:
            # Those whose names say that they have no bearing are cleared together.
            group = sorted(group, key=lambda setting: role_of(setting) is Role.TASK)
            unknown = sum(role_of(setting) is not Role.TASK for setting in group)
            middle = unknown if 0 < unknown < len(group) else len(group) // 2
            in_parallel(
                partial(self._measure_group, depth=depth + 1), [group[:middle], group[middle:]]
            )

    def run(self, changes: Changes) -> Trial:
        with self._preparing:
            modules, self._modules = self._modules, None
            if modules is not None:
                self._find_shortcuts(modules)
        return self._trials.run(changes, self._baseline.run.card, self._steps)

    def differs(self, trial: Trial) -> bool:
        """By tensors, which are exact; for the allocator's own settings, by need."""
        before, after = self._baseline.allocated, trial.allocated
        if any(role_of(setting) is Role.ALLOCATOR for setting in trial.changes):
            before, after = self._baseline.result.need_bytes, trial.result.need_bytes
        return abs(after - before) > NOTABLE * before
