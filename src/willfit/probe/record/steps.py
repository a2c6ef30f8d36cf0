"""Counts the job's steps, and stops a job when there is no point in going on."""

from __future__ import annotations

import ctypes
from time import monotonic
from typing import Callable, Hashable, Iterable, NamedTuple

from ...protocol.kinds import StopReason
from ...protocol.records.places import StepBegan
from ...protocol.records.process import Stopped
from ..runtime.session import Session

# A job that is already too large is stopped when it has neither grown nor jumped ahead for
# this many steps, and for one of the two budgets.
STEADY_STEPS = 3
STEADY_STEPS_BETWEEN_JUMPS = 30
STEADY_ALLOCATIONS = 100_000
STEADY_SECONDS = 10.0
NOTABLE_GROWTH = 1.005
# One that keeps growing is stopped when a loop has kept more than the card holds, and the peak is
# so many times that.
CARDS_KEPT = 4

MOST_ALLOCATIONS = 2_000_000


class Requests(NamedTuple):
    """Several in a row, all from one thread."""

    sizes: list[int]
    levels: list[int]  # the bytes allocated, with each
    sites: list[int]  # 0 where no step could begin
    thread: int
    is_backward: bool


class Steps:
    """A step begins when the program returns to a site that it passed before the last update.

    So a GAN's two updates are one step, and so are accumulated batches. Without training, a step
    begins when the same model is called again from the same place.
    """

    def __init__(self, session: Session, peak_bytes: Callable[[], int]) -> None:
        self._session = session
        self._peak_bytes = peak_bytes
        self.number = 0
        self.allocations = self.passes = 0
        self._trained = self.has_skipped = False
        self.is_paused = False  # while the probe itself allocates
        self.is_scouted = False  # then the card writes the steps that matter
        self._scouted_step = ctypes.c_long.in_dll(session.library, "willfit_scouted_step")
        self._recent: set[int] = set()
        self._before_update: set[int] = set()
        self._calls: set[Hashable] = set()
        # For a recorder that hears of most allocations late.
        self.catch_up: Callable[[], None] = lambda: None
        self.on_step_sites: Callable[[set[int]], None] = lambda sites: None
        self.mark_progress()

    def allocated(self, site: int, may_begin_step: bool) -> None:
        self._count(1)
        if may_begin_step:
            if site in self._before_update:
                self._begin()
            self._recent.add(site)

    def repeated(self, count: int, sites: Iterable[int]) -> None:
        """Allocations of which none began a step."""
        self._count(count)
        self._recent.update(sites)

    def _count(self, allocations: int) -> None:
        self.allocations += 0 if self.is_scouted else allocations
        if self.allocations > MOST_ALLOCATIONS:
            self._stop("size")

    def updated(self) -> None:
        self.catch_up()
        self._before_update |= self._recent
        self._recent.clear()
        self.on_step_sites(self._before_update)

    @property
    def finished(self) -> int:
        """With the present one, once it has made its update."""
        return self.number + bool(self._before_update)

    def training_began(self) -> None:
        """Whatever was counted so far was an evaluation before step 0."""
        if not self._trained and self.number:
            self.number = 0
            self._session.write(StepBegan(0))
            self.mark_progress()
        self._trained = True

    def inferred(self, call: Hashable) -> None:
        if not self._trained:
            if call in self._calls:
                self._begin()
            self._calls.add(call)

    def set_scouted(self, is_scouted: bool) -> None:
        self.is_scouted, self._scouted_step.value = is_scouted, self.number

    def skip(self, count: int) -> None:
        self.number += count
        self.has_skipped = True
        if count:
            self._session.write(StepBegan(self.number))
        self.mark_progress()

    def _begin(self) -> None:
        for seen in self._recent, self._before_update, self._calls:
            seen.clear()
        self.on_step_sites(self._before_update)
        self.number += 1
        if self.number == 1:
            self._session.on_first_step_ended()
        if self._session.settings.steps is None:
            is_too_large = self._peak_bytes() > self._session.settings.capacity
            if self._is_steady() and is_too_large:
                self._stop("outgrown")
        elif self.number >= self._session.settings.steps:
            self._stop("steps")
        if self.is_scouted:
            self._scouted_step.value = self.number
        else:
            self._session.write(StepBegan(self.number))

    def mark_progress(self) -> None:
        self._grew_to = self._peak_bytes()
        self._grew_at = self.number, self.allocations, monotonic()

    def _is_steady(self) -> bool:
        # Growth beyond the card no longer changes the verdict, and might never end.
        if self._peak_bytes() > self._grew_to * NOTABLE_GROWTH <= self._session.settings.capacity:
            self.mark_progress()
        step, allocations, moment = self._grew_at
        patience = STEADY_STEPS_BETWEEN_JUMPS if self.has_skipped else STEADY_STEPS
        return self.number - step >= patience and (
            self.allocations - allocations >= STEADY_ALLOCATIONS
            or monotonic() - moment >= STEADY_SECONDS
        )

    def kept(self, size: int) -> None:
        """A long loop has kept so many bytes. Far past the card, the exact figure helps nobody."""
        settings = self._session.settings
        is_far_past = (
            size > settings.capacity and self._peak_bytes() > CARDS_KEPT * settings.capacity
        )
        if is_far_past and settings.steps is None:
            self._stop("outgrown")

    def _stop(self, reason: StopReason) -> None:
        self._session.write(Stopped(reason))
        self._session.leave(0)  # so that a pipeline goes on to its next stage
