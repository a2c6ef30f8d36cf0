"""The few steps of a job that a trial must run to show its peak."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from willfit.analysis.measures.lives import Lives
from willfit.formats.capture import Run, Stage
from willfit.protocol.packages import may_be_program
from willfit.protocol.records.marks import Skip

FIRST_STEPS = 3  # by which gradients, optimizer state and caches have appeared
_LAST_WITHOUT_A_JUMP = FIRST_STEPS + 1

Line = tuple[str, int]


@dataclass(frozen=True)
class Itinerary:
    steps: tuple[int, ...] = (FIRST_STEPS - 1,)  # rising
    landmarks: frozenset[Line] = frozenset()  # for each late step, a line that the first ones lack

    @property
    def length(self) -> int:
        return max(FIRST_STEPS, self.steps[-1] + 1)

    def was_followed(self, run: Run) -> bool:
        """A setting may move a phase to another step, and a jump may upset the script."""
        has_jumped = any(stage.marked(Skip) for stage in run.stages)
        if not self.landmarks:
            return not (has_jumped and run.exit_code)
        if run.exit_code:
            return not has_jumped  # it then failed by itself
        return self.landmarks <= {(f.file, f.line) for stage in run.stages for f in stage.frames}


def itinerary_through(steps: Iterable[int], run: Run) -> Itinerary | None:
    """None if a trial could not show that it has come to each of them."""
    steps = sorted({FIRST_STEPS - 1, *steps})
    late = [step for step in steps if step > _LAST_WITHOUT_A_JUMP]
    stages = [stage for stage in run.stages if stage.events]
    if late and len(stages) != 1:
        return None
    landmarks = [_landmark(stages[0], step) for step in late]
    return Itinerary(tuple(steps), frozenset(filter(None, landmarks))) if all(landmarks) else None


def rows_in(stage: Stage, steps: range) -> list[int]:
    spans = pairwise([*stage.steps, (len(stage.events), 0)])
    events = (stage.events[start:end] for (start, step), (end, _) in spans if step in steps)
    return [event - 1 for span in events for event in span if event > 0]


def _landmark(stage: Stage, step: int) -> Line | None:
    """That of its peak, if it can be: the job's last step holds an evaluation and much else."""
    early = _bytes_by_line(stage, rows_in(stage, range(FIRST_STEPS)))
    rows = rows_in(stage, range(step, step + 1))
    lines = [*_bytes_by_line(stage, _highest(stage, rows))]
    lines += [line for line, _ in _bytes_by_line(stage, rows).most_common()]
    return next((line for line in lines if line not in early), None)


def _highest(stage: Stage, rows: list[int]) -> list[int]:
    """The one of them with which most was allocated."""
    lives, wanted = Lives(stage), set(rows)
    levels = zip(lives.running_total(lives.blocks), stage.events, strict=True)
    reached = [(level, event - 1) for level, event in levels if event - 1 in wanted]
    return [max(reached)[1]] if reached else []


def _bytes_by_line(stage: Stage, rows: list[int]) -> Counter[Line]:
    """Of the program's lines: a remedy leads the framework through others of its own."""
    by_site, by_line = Counter[int](), Counter[Line]()
    for row in rows:
        by_site[stage.allocations.site[row]] += stage.allocations.requested[row]
    for site, size in by_site.items():
        for frame in (stage.frames[index] for index in stage.sites[site].frames):
            if may_be_program(frame.package) and frame.package != "willfit":
                by_line[frame.file, frame.line] += size
    return by_line
