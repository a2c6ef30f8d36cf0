"""Takes a process that used several GPUs apart, into one stage for each."""

from dataclasses import fields, replace
from itertools import accumulate, pairwise
from typing import Any

from willfit.formats.capture import EMPTY_CACHE, Allocations, Communicator, Stage

_OWN_LISTS = ("scratch", "recurrent", "convolved", "held")


class GpuLog:
    """While the journal is read, the stage has the peaks of the GPU that was last named."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._turns: list[tuple[int, dict[str, int]]] = []  # a GPU, and the lists' lengths by then
        self._peaks: dict[int, tuple[int, int]] = {}
        self._communicators: dict[int, list[Communicator]] = {}

    def turn_to(self, gpu: int) -> None:
        stage = self._stage
        if self._turns:
            self._peaks[stage.gpu] = stage.peak_reserved, stage.peak_direct
        self._turns.append((gpu, self._lengths()))
        stage.gpu = gpu
        stage.peak_reserved, stage.peak_direct = self._peaks.setdefault(gpu, (0, 0))

    def _lengths(self) -> dict[str, int]:
        lengths = {name: len(getattr(self._stage, name)) for name in _OWN_LISTS}
        return lengths | {"rows": len(self._stage.allocations.block)}

    def communicates(self, gpu: int, alive: list[Communicator]) -> None:
        self._communicators[gpu] = max(
            self._communicators.get(gpu, []),
            alive,
            key=lambda each: sum(1 + communicator.peers for communicator in each),
        )

    def stages(self) -> list[Stage]:
        """First that of the GPU where the process works; the others are marked as asides."""
        stage = self._stage
        if len(self._peaks) < 2:
            stage.communicators = self._communicators.get(stage.gpu, [])
            return [stage]
        self.turn_to(stage.gpu)
        owners: dict[str, list[int]] = {name: [] for name in self._lengths()}
        for (gpu, _), (_, ends) in pairwise(self._turns):
            for name, end in ends.items():
                owners[name] += [gpu] * (end - len(owners[name]))
        parts = [self._part(gpu, owners) for gpu in sorted(self._peaks)]
        main = max(parts, key=lambda part: (bool(part.communicators), len(part.events)))
        return [main] + [replace(part, is_aside=True) for part in parts if part is not main]

    def _part(self, gpu: int, owners: dict[str, list[int]]) -> Stage:
        stage, is_own = self._stage, [owner == gpu for owner in owners["rows"]]
        rows = list(accumulate(is_own, initial=0))  # how many of its own come before each row
        is_kept = [is_own[abs(event) - 1] if event else bool(rows[-1]) for event in stage.events]
        at = list(accumulate(is_kept, initial=0))

        def own(values: list[Any], name: str) -> list[Any]:
            return [v for v, owner in zip(values, owners[name], strict=True) if owner == gpu]

        def moved(pairs: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
            return [(at[position], value) for position, value in pairs]

        columns = (own(getattr(stage.allocations, f.name), "rows") for f in fields(Allocations))
        return replace(
            stage,
            gpu=gpu,
            allocations=Allocations(*columns),
            events=[
                rows[event] if event >= EMPTY_CACHE else -rows[-event]
                for event, keeps in zip(stage.events, is_kept, strict=True)
                if keeps
            ],
            steps=moved(stage.steps),
            scratch=moved(own(stage.scratch, "scratch")),
            recurrent=moved(own(stage.recurrent, "recurrent")),
            convolved=moved(own(stage.convolved, "convolved")),
            held=own(stage.held, "held"),
            skips=[replace(skip, position=at[skip.position]) for skip in stage.skips],
            causes=[
                replace(cause, first_row=rows[cause.first_row], end_row=rows[cause.end_row])
                for cause in stage.causes
            ],
            largest_batches=moved(stage.largest_batches),
            peak_reserved=self._peaks[gpu][0],
            peak_direct=self._peaks[gpu][1],
            private=[replace(it, row=rows[it.row]) for it in stage.private if is_own[it.row]],
            pool_ends=moved(stage.pool_ends),
            before_scouting=None,  # it is not done on several GPUs
            notes=list(stage.notes),
            guesses=[replace(guess, position=at[guess.position]) for guess in stage.guesses],
            unbounded=moved(stage.unbounded),
            communicators=self._communicators.get(gpu, []),
        )
