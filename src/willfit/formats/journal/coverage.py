"""Reads how the whole job was covered."""

from willfit.formats.capture import Cause, Dataset, LoopTime, Stage, Uncovered
from willfit.formats.journal.handlers import reads
from willfit.formats.journal.places import PlaceReader
from willfit.protocol.records.coverage import (
    ConditionChanged,
    DataSeen,
    LeftUncovered,
    LoopTimed,
    ScoutingBegan,
    SideTried,
    SkipFailed,
)
from willfit.protocol.records.places import Noted

_LONGEST_CONDITION = 200


class CoverageReader:
    def __init__(self, stage: Stage, places: PlaceReader) -> None:
        self._stage, self._places, self._covering = stage, places, stage.covering
        self.counts: dict[str, bool] = {}  # whether the side that was tried at each line does
        self._datasets: dict[int, Dataset] = {}
        self._uncovered: dict[int, Uncovered] = {}
        self._loops: dict[str, LoopTime] = {}

    @reads
    def _condition_changed(self, record: ConditionChanged) -> None:
        end, condition = len(self._stage.allocations.block), record.condition[:_LONGEST_CONDITION]
        self._covering.causes.append(
            Cause(max(0, end - record.allocations), end, condition, record.where)
        )

    @reads
    def _scouting_began(self, record: ScoutingBegan) -> None:
        so_far = len(self._stage.events), self._stage.use.peak_reserved
        self._covering.before_scouting = self._covering.before_scouting or so_far

    @reads
    def _skip_failed(self, record: SkipFailed) -> None:
        self._stage.stopped = "strayed"
        self._places.note(Noted("strayed", detail=record.where))

    @reads
    def _left_uncovered(self, record: LeftUncovered) -> None:
        self._uncovered[record.number] = Uncovered(*record[1:])
        still_open = (each for each in self._uncovered.values() if each.why)
        self._covering.uncovered = list(dict.fromkeys(still_open))

    @reads
    def _loop_timed(self, record: LoopTimed) -> None:
        self._loops[record.where] = LoopTime(*record)
        self._covering.loops = list(self._loops.values())

    @reads
    def _data_seen(self, record: DataSeen) -> None:
        self._datasets[record.number] = Dataset(*record[1:])
        self._covering.datasets = list(self._datasets.values())

    @reads
    def _side_tried(self, record: SideTried) -> None:
        self.counts[record.where] = record.counts
        self._covering.tried = list(self.counts)
