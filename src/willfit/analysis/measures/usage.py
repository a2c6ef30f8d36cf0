"""What one stage allocated, whatever the card: its peak, the parts of it, and its floor."""

from collections import Counter
from functools import cached_property
from itertools import accumulate, pairwise

from willfit.analysis.measures.kinds import KINDS, STATE, classify
from willfit.analysis.measures.parts import Part, Parts
from willfit.analysis.measures.places import site_at, step_at, users_frame, where
from willfit.analysis.result import LargeTensor, Line, Peak, Place
from willfit.formats.capture import Site, Stage
from willfit.protocol.records.marks import Recurrent, Scratch

_LISTED = 10
_NOTABLE_RISE = 1.02


class Usage:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.kinds = classify(stage)
        self.parts = Parts(stage, self.kinds)
        rows = stage.allocations
        self._allocated = self.running_total(rows.block)
        self._held = list(map(min, rows.requested, rows.block))  # a block's slack can be removed
        self.allocated_bytes = max(self._allocated, default=0)
        state = [size * (kind in STATE) for size, kind in zip(self._held, self.kinds, strict=True)]
        self.state_bytes = max(self.running_total(state), default=0)

    @property
    def allocated_after(self) -> list[int]:
        """The live bytes after each event."""
        return self._allocated

    def running_total(self, sizes: list[int]) -> list[int]:
        """The live bytes after each event, given the bytes to count for each row."""
        changes = [0, *sizes, *(-size for size in reversed(sizes))]  # indexed by event
        return list(accumulate(changes[event] for event in self.stage.events))

    def place(self, position: int, site: Site | None = None) -> Place:
        site = site or site_at(self.stage, position)
        frame = users_frame(self.stage, site)
        return Place(
            stage=self.stage.name,
            step=step_at(self.stage, position),
            phase=site.phase,
            where=where(self.stage, site),
            path=frame.file if frame else None,
            code=frame.code if frame else "",
            module=site.module,
            operation=site.operation,
        )

    def _tensor(self, part: Part, count: int = 1) -> LargeTensor:
        tensor = self.stage.tensors[part.tensor] if part.tensor >= 0 else None
        return LargeTensor(
            **vars(self.place(part.position, self.stage.sites[part.site])),
            bytes=part.requested,
            count=count,
            shape=tensor.shape if tensor else None,
            dtype=(tensor.dtype or None) if tensor else None,
            kind=part.kind,
        )

    def largest_tensor(self) -> LargeTensor | None:
        rows, packed = self.stage.allocations, self.parts.packed
        sizes = {max((size for size in rows.requested if size not in packed), default=0), *packed}
        firsts = [rows.requested.index(size) for size in sizes if size in rows.requested]
        parts = [
            part
            for row in sorted(firsts)
            for part in self.parts.of(row, self.stage.events.index(row + 1))
            if not part.is_padding
        ]
        return self._tensor(max(parts, key=lambda part: part.requested)) if parts else None

    def first_reaching(self, size: int) -> int:
        position = next(at for at, total in enumerate(self._allocated) if total >= size)
        return max(position, self.stage.events.index(1))  # if all was refused, the first request

    @cached_property
    def peak_position(self) -> int:
        return self.first_reaching(self.allocated_bytes)

    @cached_property
    def alive_at_peak(self) -> dict[int, int]:
        """Each row, with the position at which it was allocated."""
        live: dict[int, int] = {}
        for at, event in enumerate(self.stage.events[: self.peak_position + 1]):
            if event > 0 and self.stage.allocations.block[event - 1]:
                live[event - 1] = at
            elif event < 0:
                del live[-event - 1]
        return live

    @cached_property
    def peak(self) -> Peak | None:
        stage, rows = self.stage, self.stage.allocations
        if not rows.block:
            return None
        alive = [part for row, at in self.alive_at_peak.items() for part in self.parts.of(row, at)]
        one_of_each_site = {part.site: part.position for part in alive}
        places = {site: self.place(at, stage.sites[site]) for site, at in one_of_each_site.items()}
        parts = dict.fromkeys(KINDS, 0)
        lines: Counter[tuple[str | None, str]] = Counter()
        alike: dict[tuple[object, ...], list[Part]] = {}
        for part in alive:
            place = places[part.site]
            parts[part.kind] += part.block
            lines[place.where, place.code] += part.block
            if not part.is_padding:
                key = part.requested, part.tensor, part.kind, place.where
                alike.setdefault(key, []).append(part)
        groups = sorted(alike.values(), key=lambda group: -group[0].requested)
        return Peak(
            **vars(self.place(self.peak_position)),
            allocated_bytes=self.allocated_bytes,
            reserved_bytes=stage.use.peak_reserved,
            parts=parts,
            largest=[self._tensor(group[0], len(group)) for group in groups[:_LISTED]],
            lines=[Line(*line, size) for line, size in lines.most_common(_LISTED)],
        )

    @cached_property
    def lasting_bytes(self) -> int:
        """The state, less the gradients."""
        lasts = zip(self._held, self.kinds, strict=True)
        sizes = [size * (kind in ("weights", "optimizer")) for size, kind in lasts]
        return max(self.running_total(sizes), default=0)

    @cached_property
    def update_bytes(self) -> int:
        """The state with the optimizer's own temporaries, which no batch size changes either."""
        rows, sites = self.stage.allocations, self.stage.sites
        sizes = [
            block
            if kind in STATE or (kind == "temporaries" and sites[site].phase == "optimizer")
            else 0
            for block, kind, site in zip(self._held, self.kinds, rows.site, strict=True)
        ]
        return max(self.running_total(sizes), default=0)

    @cached_property
    def counted_scratch_bytes(self) -> int:
        """How much lower the peak is without the workspaces whose sizes are estimates."""
        if "scratch" not in self.kinds:
            return 0
        blocks = zip(self.stage.allocations.block, self.kinds, strict=True)
        others = [block * (kind != "scratch") for block, kind in blocks]
        return self.allocated_bytes - max(self.running_total(others))

    @cached_property
    def possible_scratch_bytes(self) -> int:
        """How much higher the peak is if cuDNN and cuFFT require more than they were given."""
        stage = self.stage
        before = [0, *self._allocated]
        highest = max((before[at] + size for at, (size,) in stage.marked(Scratch)), default=0)
        per_step: Counter[int] = Counter()
        for at, (size,) in stage.marked(Recurrent):
            per_step[step_at(stage, at)] += size
        recurrent = min(max(per_step.values(), default=0), 2 * self.allocated_bytes)
        return max(0, highest - self.allocated_bytes) + recurrent

    def step_peaks(self) -> list[tuple[int, int]]:
        rises: dict[int, int] = {}
        highest = 0
        for (start, step), (end, _) in pairwise([*self.stage.steps, (len(self._allocated), 0)]):
            peak = max(self._allocated[start:end], default=0)
            if peak > highest * _NOTABLE_RISE or highest < peak == self.allocated_bytes:
                rises[step] = highest = peak
        return list(rises.items())
