"""Reads what a process takes of its GPUs."""

from willfit.formats.capture import Convolution, Rank, Stage
from willfit.formats.journal.handlers import reads
from willfit.formats.journal.places import PlaceReader
from willfit.protocol.records.card import (
    ConvolutionRun,
    DirectRefused,
    GpusChosen,
    GpusCounted,
    Held,
    Managed,
    RankJoined,
)
from willfit.protocol.records.marks import Convolved


class CardReader:
    def __init__(self, stage: Stage, places: PlaceReader, run_began: float) -> None:
        self._stage, self._places, self._run_began = stage, places, run_began
        self._convolutions: dict[tuple[object, ...], Convolved] = {}

    @reads
    def _held(self, record: Held) -> None:
        use, time = self._stage.use, round(record.time - self._run_began, 6)
        use.held.append((time, record.pooled + record.direct))
        use.peak_direct = max(use.peak_direct, record.direct)
        self._stage.ended = max(self._stage.ended, time)

    @reads
    def _direct_refused(self, record: DirectRefused) -> None:
        self._stage.use.peak_direct = max(self._stage.use.peak_direct, record.wanted)

    @reads
    def _managed(self, record: Managed) -> None:
        self._stage.use.peak_managed = max(self._stage.use.peak_managed, record.bytes)

    @reads
    def _convolution_run(self, record: ConvolutionRun) -> None:
        shapes = (
            tuple(record.input),
            tuple(record.weight),
            tuple(record.output),
            tuple(record.stride),
        )
        layer = record.computes, record.element_bytes, bool(record.channels_last), *shapes
        if layer not in self._convolutions:
            self._convolutions[layer] = Convolved(len(self._stage.use.convolutions))
            self._stage.use.convolutions.append(Convolution(*layer))
        self._places.mark(self._convolutions[layer])

    @reads
    def _gpus_chosen(self, record: GpusChosen) -> None:
        self._stage.setup.gpu_choice = record.visible if record.is_set else None, record.order

    @reads
    def _gpus_counted(self, record: GpusCounted) -> None:
        self._stage.setup.counts_gpus = True

    @reads
    def _rank_joined(self, record: RankJoined) -> None:
        self._stage.rank = Rank(*record)
