"""What one process computed and saved for backward, for planning remedies. It is never saved.

Positions are in the stage's events, and rows are its allocations'.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

OpTraceDepth = Literal["", "work", "saves"]  # each includes the one before


@dataclass
class Save:
    row: int  # -1: not on the card
    position: int
    uses: list[int] = field(default_factory=list)  # the positions at which it is unpacked


@dataclass
class ModuleCall:
    """Of a module."""

    name: str
    outer: int  # the index of the call that made it, or -1
    start: int
    first_row: int  # those from here on are its own
    first_save: int
    inputs: list[int]
    is_repeatable: bool = True
    end: int = 0
    end_save: int = 0
    outputs: list[int] = field(default_factory=list)
    weights: list[int] = field(default_factory=list)  # with those of the modules that it calls


@dataclass
class OpTrace:
    saves: list[Save] = field(default_factory=list)
    calls: list[ModuleCall] = field(default_factory=list)
    writes: dict[int, list[int]] = field(default_factory=dict)  # positions of changes, by row
    # Each pair starts with a position.
    flops: list[tuple[int, int]] = field(default_factory=list)  # but for convolutions'
    half_flops: list[tuple[int, int]] = field(default_factory=list)  # in 16 bits
    moved: list[tuple[int, int]] = field(default_factory=list)
    stalled: list[tuple[int, int]] = field(default_factory=list)  # moved, while nothing else runs
    recomputed: list[tuple[int, int]] = field(default_factory=list)  # and ends with one
    peak_host_bytes: int = 0
    refused: set[str] = field(default_factory=set)  # remedies that would change results, by key


class OpTraceReader:
    """Is given the probe's lines. `live` has the number of the row at each address, from 1."""

    def __init__(self, live: dict[int, int]) -> None:
        self.op_trace, self._live = OpTrace(), live
        self._open: dict[int, int] = {}  # by the probe's own numbers
        self._saves: dict[int, Save] = {}
        self._position = self._rows = 0

    def read(self, position: int, rows: int, kind: str, *fields: Any) -> None:
        self._position, self._rows = position, rows
        getattr(self, f"_on_{kind}")(*fields)

    def _rows_at(self, addresses: list[int]) -> list[int]:
        return [self._live[address] - 1 for address in addresses if address in self._live]

    def _on_enter(self, number: int, outer: int, name: str, inputs: list[int]) -> None:
        op_trace, place = self.op_trace, (self._position, self._rows, len(self.op_trace.saves))
        self._open[number] = len(op_trace.calls)
        op_trace.calls.append(
            ModuleCall(name, self._open.get(outer, -1), *place, self._rows_at(inputs))
        )

    def _on_weights(self, addresses: list[int]) -> None:
        rows = self._rows_at(addresses)
        for index in self._open.values():
            self.op_trace.calls[index].weights += rows

    def _on_exit(self, number: int, outputs: list[int], is_repeatable: bool) -> None:
        call = self.op_trace.calls[self._open.pop(number)]
        call.is_repeatable &= is_repeatable
        call.end, call.end_save = self._position, len(self.op_trace.saves)
        call.outputs = self._rows_at(outputs)

    def _on_save(self, number: int, address: int) -> None:
        self._saves[number] = Save(self._live.get(address, 0) - 1, self._position)
        self.op_trace.saves.append(self._saves[number])

    def _on_use(self, number: int) -> None:
        if number in self._saves:
            self._saves[number].uses.append(self._position)

    def _on_write(self, addresses: list[int]) -> None:
        for row in self._rows_at(addresses):
            self.op_trace.writes.setdefault(row, []).append(self._position)
            for call in (self.op_trace.calls[index] for index in self._open.values()):
                call.is_repeatable &= row >= call.first_row

    def _on_flops(self, count: int, is_half: bool) -> None:
        (self.op_trace.half_flops if is_half else self.op_trace.flops).append(
            (self._position, count)
        )

    def _on_moved(self, size: int, overlaps: bool) -> None:
        (self.op_trace.moved if overlaps else self.op_trace.stalled).append((self._position, size))

    def _on_refused(self, remedy: str) -> None:
        self.op_trace.refused.add(remedy)

    def _on_recomputing(self, begins: bool) -> None:
        start = self._position if begins else self.op_trace.recomputed.pop()[0]
        self.op_trace.recomputed.append((start, self._position))

    def _on_host(self, size: int) -> None:
        self.op_trace.peak_host_bytes = max(self.op_trace.peak_host_bytes, size)
