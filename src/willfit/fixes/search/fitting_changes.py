"""Chooses the changes that make the job fit, the least harmful first, and verifies each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from willfit.fixes.search.largest_value import Dial, Search
from willfit.fixes.search.survey import Measurement, Survey
from willfit.fixes.settings.roles import Role, is_about_memory, is_quantity, may_plan, role_of
from willfit.fixes.settings.setting import Changes, InImages, Setting, amount_of, leaf_of
from willfit.fixes.trials.runner import Trials
from willfit.fixes.trials.shortcuts import NOTABLE
from willfit.fixes.trials.trial import Trial, trains
from willfit.fixes.trials.turns import together
from willfit.protocol.records.setting_sources import Value

_MOST_SEARCHED = 5  # of the settings that change training
_KEEP_RESULTS = (Role.ALLOCATOR, Role.ECONOMY, Role.EVALUATION_BATCH)
_LARGEST_STRIDE = {Role.INPUT_SIZE: 32, Role.MODEL: 64}
_MOST_STEPS_ON_DIAL = 16
_LARGEST_TOTAL = 1 << 20


@dataclass(frozen=True, eq=False)
class Lever:
    """A setting with the values that a plan may give it."""

    setting: Setting
    values: Sequence[Value]  # the most drastic first
    is_dial: bool
    accumulation: Setting | None = None  # raised to match
    needs: Changes = field(default_factory=dict)

    def changes_at(self, value: Value) -> Changes:
        if type(self.setting.value) is int and self.is_dial:
            value = int(value)
        changes = {self.setting: value}
        if self.accumulation:
            changes[self.accumulation] = _total(self.setting, self.accumulation) // int(value)
        changes = {setting: new for setting, new in changes.items() if new != setting.value}
        return self.needs | changes

    def dial(self, base: Changes) -> Dial:
        values = self.values if isinstance(self.values, range) else list(map(float, self.values))
        return Dial(self.setting, values, lambda value: base | self.changes_at(value))


def _total(batch: Setting, accumulation: Setting) -> int:
    return int(batch.value or 1) * int(accumulation.value or 1)


class ChangeSearch:
    def __init__(
        self, trials: Trials, baseline: Trial, survey: Survey, on_fit: Callable[[Trial], None]
    ) -> None:
        self._trials, self._baseline, self._survey, self._on_fit = trials, baseline, survey, on_fit
        self._card = baseline.run.card
        self._fitting: list[Trial] = []

    def try_likeliest(self, settings: list[Setting]) -> None:
        """Until one fits, without waiting for the survey: the batch, then the least harmful."""
        with self._trials.turn():
            if self._try_batch(settings):
                return
            likely = self._survey.likely_first(settings)
            for setting in sorted((s for s in likely if is_about_memory(role_of(s))), key=rank):
                if role_of(setting) not in (Role.BATCH, Role.ACCUMULATION):
                    measurement = self._survey.measure(setting)
                    levers = self._levers_for(measurement) if self._helps(setting) else []
                    if any(self._try_alone(lever) for lever in levers if lever.values):
                        return

    def _try_batch(self, settings: list[Setting]) -> bool:
        batches = [each for each in settings if role_of(each) is Role.BATCH and is_quantity(each)]
        batches = [each for each in batches if not self._survey.wanted.get(each)]
        if not batches or self._baseline.result.floor_bytes >= self._baseline.room:
            return False
        accumulations = [each for each in settings if _is_accumulation(each)][:1]
        lever = self._batch_lever(max(batches, key=self._survey.likelihood), accumulations)
        if not lever.values:
            return False
        for setting in accumulations:
            self._survey.measure(setting)
        return accumulations == self._accumulations()[:1] and self._try_alone(lever)

    def try_each(self, most_harmful: int) -> None:
        """All that keep the results or were asked for, and the first few of the others that fit."""
        helpful = [lever for lever in self._levers() if self._helps(lever.setting)]
        sure = [
            each for each in helpful if self._is_mild(each) or each.setting in self._survey.wanted
        ]

        def try_harmful() -> None:
            others = [lever for lever in helpful if lever not in sure][:_MOST_SEARCHED]
            list(islice(filter(self._try_alone, others), most_harmful))

        together([*(partial(self._try_alone, lever) for lever in sure), try_harmful])

    def combine(self) -> None:
        """Where no single change is enough, or none that keeps the results."""
        if any(self.is_gentle(trial.changes) for trial in self._fitting):
            return
        if any(self._is_mild(lever) or not self._fitting for lever in self._levers()):
            self._survey.measure_allocator()
        levers = self._levers()
        if not self._try_together(list(filter(self._is_mild, levers))) and not self._fitting:
            self._try_together(levers)

    def _is_mild(self, lever: Lever) -> bool:
        return self.is_gentle(lever.changes_at(lever.values[0]))

    def is_gentle(self, changes: Changes) -> bool:
        """Whether the job still computes the same thing, batch norm apart."""
        total = 1.0
        for setting, value in changes.items():
            role = role_of(setting)
            if role in (Role.BATCH, Role.ACCUMULATION) and trains(self._baseline.run):
                is_splitter = role is Role.ACCUMULATION and self._helps(setting)
                total *= 1 if is_splitter else amount_of(value) / amount_of(setting.value or 1)
            elif role not in (*_KEEP_RESULTS, Role.BATCH):
                return False
        return abs(total - 1) < 1e-9

    def _helps(self, setting: Setting) -> bool:
        measurement = self._survey.measurements.get(setting)
        if not measurement or (measurement.is_idle and not measurement.needs):
            return False
        return bool(self._lighter(measurement)) or self._rises(measurement)

    def _lighter(self, measurement: Measurement) -> list[Value]:
        tried = sorted(measurement.trials.items(), key=lambda each: each[1].high)
        before = self._survey.before
        return [value for value, trial in tried if trial.high < (1 - NOTABLE) * before(trial).high]

    def _rises(self, measurement: Measurement) -> bool:
        """Only a larger value could be tried, and it needed more."""
        setting, tried = measurement.setting, measurement.trials.items()
        if not is_quantity(setting) or role_of(setting) is Role.ACCUMULATION:
            return False
        larger = [trial for value, trial in tried if amount_of(value) > amount_of(setting.value)]
        return any(trial.high > self._survey.before(trial).high for trial in larger)

    def _accumulations(self) -> list[Setting]:
        """Those that add batches up. One that saves memory by itself splits them instead."""
        measured = self._survey.in_order()
        return [s for s, m in measured if _is_accumulation(s) and m.trials and not self._helps(s)]

    def _levers(self) -> list[Lever]:
        """With those whose names say that they may help once the present peak is gone."""
        levers = []
        for setting, measurement in self._survey.in_order():
            role = role_of(setting)
            may_help_later = role in (*_KEEP_RESULTS, Role.BATCH) and measurement.is_idle
            is_allowed = may_plan(role) or setting in self._survey.wanted
            if measurement.trials and is_allowed and (self._helps(setting) or may_help_later):
                levers += self._levers_for(measurement)
        levers = [lever for lever in levers if lever.values]
        return sorted(levers, key=lambda lever: (rank(lever.setting), not lever.accumulation))

    def _levers_for(self, measurement: Measurement) -> list[Lever]:
        setting, lighter = measurement.setting, self._lighter(measurement)
        if not is_quantity(setting) or self._survey.wanted.get(setting):
            turned_on = [
                value for value in measurement.trials if value and not _is_negated(setting)
            ]
            return [Lever(setting, lighter or turned_on[:1], False, needs=measurement.needs)]
        value = setting.value
        assert isinstance(value, int | float)
        if lighter and amount_of(lighter[0]) > value:  # as accumulation that splits a batch does
            return [Lever(setting, [value * factor for factor in (16, 8, 4, 2)], False)]
        if not (lighter or measurement.is_idle or self._rises(measurement)):
            return []
        if role_of(setting) is Role.BATCH:
            return [self._batch_lever(setting, self._accumulations())]
        return [Lever(setting, _values_below(setting), True, needs=measurement.needs)]

    def _batch_lever(self, batch: Setting, accumulations: list[Setting]) -> Lever:
        below = range(1, int(batch.value or 1))
        if not accumulations or not trains(self._baseline.run):
            return Lever(batch, below, True)
        total = _total(batch, accumulations[0])
        divisors = [size for size in below[:_LARGEST_TOTAL] if total % size == 0]
        return Lever(batch, divisors, True, accumulations[0])

    def _try_alone(self, lever: Lever) -> bool:
        with self._trials.turn():
            trial = self._pull(lever, {})
        if trial:
            self._note_fit(trial)
        return trial is not None

    def _note_fit(self, trial: Trial) -> None:
        if trial not in self._fitting:
            self._fitting.append(trial)
            self._on_fit(trial)

    def _pull(self, lever: Lever, base: Changes) -> Trial | None:
        """No further than is needed."""
        if lever.is_dial:
            found = Search(self._trials, lever.dial(base), self._card, exact=False).largest()
            return found.trial if found else None
        for value in reversed(lever.values):
            changes = base | lever.changes_at(value)
            if self._trials.shortcuts.itinerary and not self._survey.run(changes).has_room:
                continue
            if (trial := self._trials.run(changes, self._card, proves=True)).has_room:
                return trial
        return None

    def _try_together(self, levers: list[Lever]) -> bool:
        """Add changes until the job fits, and then take back all that it can do without."""
        pulled: dict[Lever, Changes] = {}
        for lever in levers if len(levers) > 1 else ():
            changes = lever.changes_at(self._strongest(lever))
            trial = self._survey.run(_merged(pulled) | changes)
            if trial.has_room:
                trial = self._trials.run(trial.changes, self._card)
            if not trial.problem:
                pulled[lever] = changes
            if trial.has_room:
                return self._relax(pulled)
        return False

    def _strongest(self, lever: Lever) -> Value:
        """A model or an image is only halved; a batch may go down to one."""
        is_batch = role_of(lever.setting) in (Role.BATCH, Role.EVALUATION_BATCH, Role.AMOUNT)
        halved = self._lighter(self._survey.measurements[lever.setting])
        return halved[0] if lever.is_dial and halved and not is_batch else lever.values[0]

    def _relax(self, pulled: dict[Lever, Changes]) -> bool:
        for lever in reversed(list(pulled)[:-1]):
            rest = {other: changes for other, changes in pulled.items() if other is not lever}
            if self._trials.run(_merged(rest), self._card).has_room:
                pulled = rest
        for lever in [lever for lever in reversed(pulled) if lever.is_dial]:
            base = _merged({other: c for other, c in pulled.items() if other is not lever})
            if trial := self._pull(lever, base):
                pulled[lever] = {s: v for s, v in trial.changes.items() if s not in base}
        trial = self._trials.run(_merged(pulled), self._card, proves=True)
        if trial.has_room:
            self._note_fit(trial)
        return trial.has_room


def rank(setting: Setting) -> int:
    role = role_of(setting)
    return list(Role).index(Role.BATCH if role is Role.ACCUMULATION else role)


def _merged(pulled: dict[Lever, Changes]) -> Changes:
    return {setting: value for changes in pulled.values() for setting, value in changes.items()}


def _is_accumulation(setting: Setting) -> bool:
    is_count = type(setting.value) is int and setting.value > 0
    return role_of(setting) is Role.ACCUMULATION and is_count and "eval" not in setting.key


def _is_negated(setting: Setting) -> bool:
    return leaf_of(setting.key).startswith(("no_", "disable_"))


def _values_below(setting: Setting) -> Sequence[Value]:
    """Sizes keep the roundness that they have, which models often rely on."""
    value = setting.value
    if not isinstance(value, int):
        return [float(value or 0) * step / 8 for step in range(1, 8)]
    stride = min(value & -value, _LARGEST_STRIDE.get(role_of(setting), 1))
    stride = 16 if isinstance(setting.home, InImages) else stride
    while stride > 1 and value // stride < _MOST_STEPS_ON_DIAL // 2:
        stride //= 2
    return range(stride, value, stride)
