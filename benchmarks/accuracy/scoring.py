"""Set willfit's figures, and the peers', against the measured ones."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from check import Outcome
from rows import Row

WILLFIT = "willfit"
# The largest median and worst errors allowed, by group and metric.
TARGETS = {
    ("fitcheck", "max_allocated"): (0.001, 0.001),
    ("preflight", "max_allocated"): (0.002, 0.01),
    ("xmem-held-out-cnn", "nvml_delta"): (0.025, math.inf),
    ("litgpt", "max_allocated"): (0.01, 0.02),
}

Result = tuple[Row, Outcome]


@dataclass(frozen=True)
class Comparison:
    row: Row
    metric: str
    estimator: str
    estimated: int | None  # None when the run gave no figure
    measured: int

    @property
    def error(self) -> float | None:
        return None if self.estimated is None else self.estimated / self.measured - 1


@dataclass(frozen=True)
class Summary:
    """One estimator's signed relative errors on one metric of one group of rows."""

    group: str
    metric: str
    estimator: str
    errors: list[float]
    missing: int

    @property
    def median(self) -> float:
        return statistics.median(map(abs, self.errors))

    @property
    def worst(self) -> float:
        return max(self.errors, key=abs)

    @property
    def too_low(self) -> int:
        return sum(error < 0 for error in self.errors)

    @property
    def has_target(self) -> bool:
        return self.estimator == WILLFIT and (self.group, self.metric) in TARGETS

    @property
    def meets_target(self) -> bool:
        median, worst = TARGETS[self.group, self.metric]
        return not self.missing and self.median <= median and abs(self.worst) <= worst


def compare(results: list[Result]) -> list[Comparison]:
    comparisons = []
    for row, outcome in results:
        if row.measured is not None:
            estimates = _estimates(row, outcome) | row.peers
            comparisons += [
                Comparison(row, row.metric, estimator, estimated, row.measured)
                for estimator, estimated in estimates.items()
            ]
    return [*comparisons, *_excess_over_baseline(results)]


def summarise(comparisons: list[Comparison]) -> list[Summary]:
    groups = defaultdict(list)
    for comparison in comparisons:
        key = comparison.row.group, comparison.metric, comparison.estimator
        groups[key].append(comparison.error)
    return [
        Summary(*key, [error for error in errors if error is not None], errors.count(None))
        for key, errors in groups.items()
    ]


def _estimates(row: Row, outcome: Outcome) -> dict[str, int | None]:
    """Apply the rule for the row's metric. README.md gives the reasons."""
    reserved = _peak(outcome, "reserved_bytes")
    match row.metric:
        case "max_allocated":
            return {
                WILLFIT: outcome.counters.get("max_allocated"),
                f"{WILLFIT}, whole process": _peak(outcome, "allocated_bytes"),
            }
        case "max_reserved" | "nvml_delta":
            return {WILLFIT: reserved}
        case "nvml_used":
            if reserved is None:
                return {WILLFIT: None}
            return {WILLFIT: reserved + outcome.report["overhead"]["context"]}
    raise ValueError(f"{row.id}: no rule for the metric {row.metric}")


def _excess_over_baseline(results: list[Result]) -> Iterator[Comparison]:
    """Score whole-card readings again, less a tiny model's, which cancels the context."""
    readings = [
        (row, row.measured, _peak(outcome, "reserved_bytes"))
        for row, outcome in results
        if row.metric == "nvml_used" and row.measured is not None
    ]
    baselines = {
        row.gpu: (measured, reserved) for row, measured, reserved in readings if _is_tiny(row)
    }
    for row, measured, reserved in readings:
        if row.gpu in baselines and not _is_tiny(row):
            base_measured, base_reserved = baselines[row.gpu]
            excess = None if reserved is None or base_reserved is None else reserved - base_reserved
            yield Comparison(row, "nvml_excess", WILLFIT, excess, measured - base_measured)


def _is_tiny(row: Row) -> bool:
    return "tiny model" in row.notes


def _peak(outcome: Outcome, name: str) -> int | None:
    # The peak of a job that stopped early says nothing about the whole job.
    return outcome.report["peak"][name] if outcome.complete else None
