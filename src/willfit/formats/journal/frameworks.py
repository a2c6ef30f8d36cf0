"""Reads which framework a process works with, and how its allocator is set up."""

from dataclasses import replace
from typing import get_args

from willfit.formats.capture import BfcPool, Framework, Stage
from willfit.formats.journal.allocator_config import changed_settings, first_settings
from willfit.formats.journal.handlers import reads
from willfit.formats.journal.places import PlaceReader
from willfit.protocol.kinds import PoolOwner
from willfit.protocol.records.allocator import (
    AllocatorConfigured,
    DriverPoolUsed,
    FractionSet,
    PoolConfigured,
    PoolMade,
)
from willfit.protocol.records.places import Noted
from willfit.protocol.records.process import FrameworkImported, FrameworkUsed, TrainsOnHost


class FrameworkReader:
    def __init__(self, stage: Stage, places: PlaceReader) -> None:
        self._stage, self._places = stage, places
        self._pools: dict[PoolOwner, BfcPool] = {}

    def _last_imported(self, name: str) -> Framework | None:
        imported = reversed(self._stage.setup.imported)
        return next((each for each in imported if each.name == name), None)

    @reads
    def _imported(self, record: FrameworkImported) -> None:
        self._stage.setup.imported.append(Framework(*record))

    @reads
    def _used(self, record: FrameworkUsed) -> None:
        if record.problem or not self._stage.allocator.bfc:
            self._stage.framework = Framework(*record)

    @reads
    def _trains_on_host(self, record: TrainsOnHost) -> None:
        if framework := self._last_imported(record.framework):
            self._stage.framework = replace(framework, problem=framework.problem or "on-host")

    @reads
    def _pool_configured(self, record: PoolConfigured) -> None:
        self._pools[record.owner] = BfcPool(*record)

    @reads
    def _pool_made(self, record: PoolMade) -> None:
        stage, owner = self._stage, get_args(PoolOwner)[record.owner]
        pool = self._pools.get(owner, BfcPool(owner, False, 0.0, 0))
        pool = replace(pool, limit_bytes=record.limit_bytes, free_bytes=record.free_bytes)
        if stage.events:
            self._places.note(Noted("two-frameworks"))
        stage.allocator = replace(stage.allocator, bfc=pool)
        stage.framework = self._last_imported(owner)

    @reads
    def _allocator_configured(self, record: AllocatorConfigured) -> None:
        stage = self._stage
        if stage.allocator.bfc and not record.is_change:
            self._places.note(Noted("two-frameworks"))
        read = changed_settings if record.is_change else first_settings
        stage.allocator = read(stage.allocator, record.shown)

    @reads
    def _driver_pool_used(self, record: DriverPoolUsed) -> None:
        self._stage.allocator = replace(self._stage.allocator, driver_pool=True)

    @reads
    def _fraction_set(self, record: FractionSet) -> None:
        smallest = min(record.fraction, self._stage.allocator.fraction)
        self._stage.allocator = replace(self._stage.allocator, fraction=smallest)
