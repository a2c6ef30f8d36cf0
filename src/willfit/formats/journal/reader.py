"""Reads a process's journal, while it grows, into a stage.

The virtual card and the probe write it: one JSON array a line, whose first item names a method
here. It is private to one run, so it has no version.
"""

import json
import math
import pickle
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from willfit.formats.capture import (
    EMPTY_CACHE,
    BfcPool,
    Cause,
    Communicator,
    Convolution,
    Dataset,
    Frame,
    Framework,
    Guess,
    HeldBack,
    LoopTime,
    Note,
    Packed,
    Piece,
    PrivateBlock,
    Rank,
    Site,
    Skip,
    Stage,
    Tensor,
    Uncovered,
)
from willfit.formats.journal.allocator_config import changed_settings, first_settings
from willfit.formats.journal.by_gpu import GpuLog
from willfit.formats.journal.op_trace import OpTraceReader
from willfit.formats.journal.setting_sources import SettingSources

# PyTorch's ScalarType, by number.
_DTYPE_NAMES = (
    "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool "
    "qint8 quint8 qint32 bfloat16 quint4x2 quint2x4 bits1x8 bits2x4 bits4x2 bits8 bits16 "
    "float8_e5m2 float8_e4m3fn float8_e5m2fnuz float8_e4m3fnuz uint16 uint32 uint64"
)
# TensorFlow's DataType, which virtual/c/frameworks/tensorflow.c counts from 1000.
_TENSORFLOW_DTYPE_NAMES = (
    "float32 float64 int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32 "
    "bfloat16 qint16 quint16 uint16 complex128 float16 resource variant uint32 uint64"
)
_DTYPES = dict(
    [*enumerate(_DTYPE_NAMES.split()), *enumerate(_TENSORFLOW_DTYPE_NAMES.split(), 1001)]
)
_CHUNK = 1 << 14  # small, so that parsed lines die before the collector walks the long columns


@dataclass(frozen=True)
class Process:
    parent: int
    arguments: list[str]
    directory: str
    python: str
    standard_library: str
    forked: bool


@dataclass(frozen=True)
class Fork:
    where: str
    code: str
    peak: int
    first_row: int
    journal: "Journal"


class Journal:
    def __init__(self, path: Path, run_began: float) -> None:
        microseconds, pid = path.stem.split("-")
        self.pid = int(pid)
        self.process: Process | None = None
        self.loads_framework = False
        self.setting_sources = SettingSources()
        self.held_back: dict[HeldBack, None] = {}
        self.stage = Stage(f"process {pid}", started=int(microseconds) / 1e6 - run_began)
        self.gpus = GpuLog(self.stage)
        self._path, self._run_began = path, run_began
        self._offset, self._unfinished = 0, b""
        self._datasets: dict[int, Dataset] = {}
        self._ballast: int | None = None  # the row that the next allocations stand for, from 1
        self._uncovered: dict[int, Uncovered] = {}
        self._loops: dict[str, LoopTime] = {}
        self._forks: list[Fork] = []
        self._open_fork: Fork | None = None
        self._counted: dict[str, bool] = {}
        self._live: dict[int, int] = {}
        self.op_tracing = OpTraceReader(self._live)
        self._frames: dict[int, int] = {}
        self._stacks: dict[int, tuple[int, ...]] = {0: ()}
        self._sites = {0: 0}
        self._tensors: dict[tuple[Any, ...], int] = {}
        self._pools: dict[str, BfcPool] = {}
        self._convolutions: dict[Convolution, int] = {}
        self._notes: set[Note] = set()

    def read_more(self) -> None:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            while True:
                data, unwritten, _ = file.read(_CHUNK).partition(b"\0")
                self._offset += len(data)
                lines, _, self._unfinished = (self._unfinished + data).rpartition(b"\n")
                for name, *fields in json.loads(b"[" + lines.replace(b"\n", b",") + b"]"):
                    fork = self._open_fork
                    reader = fork.journal if fork and name != "trial-ends" else self
                    getattr(reader, "_on_" + name.replace("-", "_"))(*fields)
                if unwritten or not data:
                    return

    # The allocator

    def _on_allocate(
        self,
        address: int,
        requested: int,
        block: int,
        reserved: int,
        stream: int,
        site: int,
        tensor: list[int] | None,
    ) -> None:
        rows = self.stage.allocations
        rows.requested.append(requested)
        rows.block.append(block if address else 0)
        rows.stream.append(stream)
        rows.site.append(self._sites.get(site, 0))
        rows.tensor.append(self._tensor((requested, *tensor)) if tensor else -1)
        rows.seen_as.append("")
        if self._ballast is not None:
            self._describe_ballast(self._ballast - 1)
        self.stage.events.append(len(rows.block))
        self.stage.peak_reserved = max(self.stage.peak_reserved, reserved)
        if address:
            self._live[address] = len(rows.block)

    def _describe_ballast(self, like: int) -> None:
        """It stands for so many tensors like one that was really kept."""
        rows = self.stage.allocations
        rows.seen_as[-1] = "activations" if like < 0 else rows.seen_as[like]
        if like >= 0:
            rows.site[-1], rows.tensor[-1] = rows.site[like], rows.tensor[like]
            count = rows.requested[-1] // (rows.requested[like] + -rows.requested[like] % 512)
            if count > 1 and rows.tensor[like] >= 0:
                one = self.stage.tensors[rows.tensor[like]]
                size = count * rows.requested[like]
                rows.tensor[-1] = self._tensor((size, one.dtype, count, *one.shape))

    def _tensor(self, key: tuple[Any, ...]) -> int:
        """Its bytes, its type by number or name, and then its shape."""
        if key not in self._tensors:
            self._tensors[key] = len(self.stage.tensors)
            size, dtype, shape = key[0], key[1], key[2:]
            dtype = dtype if isinstance(dtype, str) else _DTYPES.get(dtype, "")
            # The type of a resized tensor is a guess, which its size can refute.
            bits = max(8, int([*re.findall(r"\d+", dtype), 8][0]))
            fitting = math.prod(shape) * bits == size * 8
            self.stage.tensors.append(Tensor(shape, dtype if fitting else ""))
        return self._tensors[key]

    def _on_free(self, address: int) -> None:
        if address in self._live:
            self.stage.events.append(-self._live.pop(address))

    def _on_empty_cache(self) -> None:
        if self.stage.events and self.stage.events[-1] != EMPTY_CACHE:
            self.stage.events.append(EMPTY_CACHE)

    def _on_upload(self, address: int) -> None:
        row = self._live.get(address, 0) - 1
        if row >= 0 and not self.stage.allocations.seen_as[row]:
            self.stage.allocations.seen_as[row] = "inputs"

    def _on_kind(self, kind: str, addresses: list[int]) -> None:
        for address in addresses:
            if address in self._live:
                self.stage.allocations.seen_as[self._live[address] - 1] = kind

    def _on_shape(self, address: int, tensor: list[Any] | None) -> None:
        """Of a block that turned out to hold a tensor."""
        rows, row = self.stage.allocations, self._live.get(address, 0) - 1
        if tensor and row >= 0 and rows.tensor[row] < 0:
            rows.tensor[row] = self._tensor((rows.requested[row], *tensor))

    def _on_packed(self, size: int, buffers: list[tuple[int, int, str, list[int]]]) -> None:
        pieces = (
            Piece(taken, self._sites.get(site, 0), self._tensor((taken, dtype, *shape)))
            for taken, site, dtype, shape in buffers
        )
        self.stage.packed.append(Packed(size, tuple(pieces)))

    def _on_pool_settings(self, *fields: Any) -> None:
        self._pools[fields[0]] = BfcPool(*fields)

    def _on_pool(self, owner: int, limit: int, free: int) -> None:
        name: Any = ("tensorflow", "jax")[owner]
        pool = self._pools.get(name, BfcPool(name, False, 0.0, 0))
        pool = replace(pool, limit_bytes=limit, free_bytes=free)
        if self.stage.events:
            self._note("two-frameworks")
        self.stage.allocator = replace(self.stage.allocator, bfc=pool)
        self.stage.framework = self._imported(name)

    def _on_allocator(self, settings: dict[str, Any]) -> None:
        if self.stage.allocator.bfc:
            self._note("two-frameworks")
        self.stage.allocator = first_settings(self.stage.allocator, settings)

    def _on_allocator_changed(self, settings: dict[str, Any]) -> None:
        self.stage.allocator = changed_settings(self.stage.allocator, settings)

    def _on_driver_pool(self) -> None:
        self.stage.allocator = replace(self.stage.allocator, driver_pool=True)

    def _on_private(self, pool: int, segment: int, growth: int, captured: int) -> None:
        row = len(self.stage.allocations.block) - 1
        self.stage.private.append(PrivateBlock(row, pool, segment, growth, bool(captured)))

    def _on_pool_ended(self, pool: int) -> None:
        self.stage.pool_ends.append((len(self.stage.events), pool))

    def _on_fraction(self, fraction: float) -> None:
        smallest = min(fraction, self.stage.allocator.fraction)
        self.stage.allocator = replace(self.stage.allocator, fraction=smallest)

    # The card

    def _on_held(self, time: float, pooled: int, direct: int) -> None:
        self.stage.held.append((round(time - self._run_began, 6), pooled + direct))
        self.stage.ended = max(self.stage.ended, self.stage.held[-1][0])
        self.stage.peak_direct = max(self.stage.peak_direct, direct)

    def _on_managed(self, size: int) -> None:
        self.stage.peak_managed = max(self.stage.peak_managed, size)

    def _on_direct_failed(self, wanted: int) -> None:
        self.stage.peak_direct = max(self.stage.peak_direct, wanted)

    def _on_scratch(self, size: int) -> None:
        self.stage.scratch.append((len(self.stage.events), size))

    def _on_recurrent(self, size: int) -> None:
        self.stage.recurrent.append((len(self.stage.events), size))

    def _on_convolution(self, computes: Any, size: int, last: int, *shapes: list[int]) -> None:
        stage = self.stage
        convolution = Convolution(computes, size, bool(last), *map(tuple, shapes))
        if convolution not in self._convolutions:
            self._convolutions[convolution] = len(stage.convolutions)
            stage.convolutions.append(convolution)
        stage.convolved.append((len(stage.events), self._convolutions[convolution]))

    def _on_gpu(self, number: int) -> None:
        self.gpus.turn_to(number)

    def _on_gpu_choice(self, is_set: int, visible: str, order: str) -> None:
        self.stage.gpu_choice = visible if is_set else None, order

    def _on_counts_gpus(self) -> None:
        self.stage.counts_gpus = True

    def _on_communicators(self, gpu: int, alive: list[list[int]]) -> None:
        self.gpus.communicates(gpu, [Communicator(*each) for each in alive])

    def _on_rank(self, *fields: int) -> None:
        self.stage.rank = Rank(*fields)

    # Where the script is

    def _on_frame(self, number: int, file: str, line: int, function: str) -> None:
        self._frames[number] = len(self.stage.frames)
        self.stage.frames.append(Frame(file, line, function))

    def _on_stack(self, number: int, frames: list[int]) -> None:
        self._stacks[number] = tuple(self._frames[frame] for frame in frames)

    def _on_site(self, number: int, stack: int, caller: int, *rest: Any) -> None:
        self._sites[number] = len(self.stage.sites)
        self.stage.sites.append(Site(self._stacks[stack] + self._stacks.get(caller, ()), *rest))

    def _on_step(self, number: int) -> None:
        if number == 0:  # the steps so far were an evaluation before training
            self.stage.steps = [(position, 0) for position, _ in self.stage.steps]
        if number != self.stage.steps[-1][1] or not number:
            self.stage.steps.append((len(self.stage.events), number))

    def _on_skip(self, *fields: Any) -> None:
        self.stage.skips.append(Skip(len(self.stage.events), *fields))

    def _on_cause(self, allocations: int, condition: str, where: str) -> None:
        end = len(self.stage.allocations.block)
        self.stage.causes.append(Cause(max(0, end - allocations), end, condition[:200], where))

    def _on_skip_failed(self, where: str) -> None:
        self.stage.stopped = "strayed"
        self._note("strayed", detail=where)

    def _on_ballast(self, like: int | None) -> None:
        self._ballast = None if like is None else self._live.get(like, 0)

    def _on_scouting(self) -> None:
        stage = self.stage
        stage.before_scouting = stage.before_scouting or (len(stage.events), stage.peak_reserved)

    def _on_scouted(self, iterations: int, steps: int) -> None:
        if iterations or steps:
            self.stage.skips.append(Skip(len(self.stage.events), iterations, max(0, steps), True))

    def _on_uncovered(self, number: int, *fields: str) -> None:
        self._uncovered[number] = Uncovered(*fields)
        self.stage.uncovered = [*dict.fromkeys(u for u in self._uncovered.values() if u.why)]

    def _on_loop(self, *fields: Any) -> None:
        self._loops[fields[0]] = LoopTime(*fields)
        self.stage.loops = list(self._loops.values())

    def _on_trial(self, where: str, code: str, peak: int) -> None:
        """The lines up to its end are a fork's, which began as a copy of this process."""
        forks, self._forks = self._forks, []
        copy = pickle.loads(pickle.dumps(self))  # ten times as fast as deepcopy
        self._forks = forks
        self._open_fork = Fork(where, code, peak, len(self.stage.allocations.block), copy)

    def _on_trial_ends(self) -> None:
        fork, self._open_fork = self._open_fork, None
        assert fork
        stage = fork.journal.stage
        stage.causes = [cause for cause in stage.causes if cause.end_row <= fork.first_row]
        end = len(stage.allocations.block)
        stage.causes.append(Cause(fork.first_row, end, fork.code, fork.where))
        others = [each for each in self._forks if each.where != fork.where]
        same = [each for each in self._forks if each.where == fork.where]
        self._forks = [*others, max(fork, *same, key=lambda each: each.peak) if same else fork]

    def _on_tried(self, where: str, counts: bool) -> None:
        self._counted[where] = counts
        self.stage.tried = list(self._counted)

    @property
    def forks(self) -> list[Fork]:
        """The highest of those that went where the real job might."""
        forks = [each for each in self._forks if self._counted.get(each.where)]
        return sorted(forks, key=lambda each: -each.peak)

    def _on_data(self, number: int, *fields: Any) -> None:
        self._datasets[number] = Dataset(*fields)
        self.stage.datasets = list(self._datasets.values())

    def _on_largest_batch(self, text: str) -> None:
        self.stage.largest_batches.append((len(self.stage.events), text))

    # Notes

    def _note(self, kind: str, site: int = 0, detail: str = "") -> None:
        note = Note(kind, self._sites.get(site, 0), detail)
        if note not in self._notes:
            self._notes.add(note)
            self.stage.notes.append(note)

    def _on_note(self, kind: str, site: int, detail: str) -> None:
        self._note(kind, site, detail)

    def _on_guess(self, site: int, size: int, most: int) -> None:
        guess = Guess(len(self.stage.events), self._sites.get(site, 0), size, most)
        self.stage.guesses.append(guess)

    def _on_read(self, site: int) -> None:
        self._note("read", site)

    def _on_unknown_shape(self, site: int) -> None:
        if Note("unknown-shape", self._sites.get(site, 0)) not in self._notes:
            self.stage.unbounded.append((len(self.stage.events), self._sites.get(site, 0)))
        self._note("unknown-shape", site)

    def _on_reads_size(self, site: int) -> None:
        self._note("reads-size", site)

    def _on_unsupported(self, call: str) -> None:
        self._note("unsupported", detail=call)

    def _on_seen(self, kind: str, name: str) -> None:
        self._note(kind, detail=name)

    def _on_no_addresses(self) -> None:
        self._note("no-addresses")

    def _on_probe_error(self, traceback: str) -> None:
        self._note("probe-error", detail=traceback)

    # The process

    def _on_process(self, fields: dict[str, Any]) -> None:
        self.process = Process(**fields)
        self.stage.python = self.process.python or "python"

    def _on_held_back(self, kind: str, subject: str, flag: str = "") -> None:
        self.held_back[HeldBack(kind, subject, flag)] = None

    def _on_sighting(self, kind: str, item: Any) -> None:
        self.setting_sources.add(kind, item)

    def _on_study(self, *fields: Any) -> None:
        self.op_tracing.read(len(self.stage.events), len(self.stage.allocations.block), *fields)

    def _on_loading(self) -> None:
        self.loads_framework = True

    def _on_framework(self, name: str, version: str, cuda: str, problem: str) -> None:
        if problem or not self.stage.allocator.bfc:
            self.stage.framework = Framework(name, version, cuda, problem)

    def _on_imported(self, *fields: str) -> None:
        self.stage.imported.append(Framework(*fields))

    def _imported(self, name: str) -> Framework | None:
        return next((each for each in reversed(self.stage.imported) if each.name == name), None)

    def _on_trains_on_host(self, name: str) -> None:
        if framework := self._imported(name):
            self.stage.framework = replace(framework, problem=framework.problem or "on-host")

    def _on_unsupported_card(self) -> None:
        self._note("unsupported-card")

    def _on_stopped(self, reason: str) -> None:
        self.stage.stopped = reason

    def _on_error(self, traceback: str) -> None:
        self.stage.error = traceback

    def _on_exit(self, code: int, time: float) -> None:
        self.stage.exit_code, self.stage.ended = code, time - self._run_began
