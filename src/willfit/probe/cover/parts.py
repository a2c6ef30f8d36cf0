"""Puts the parts together, and stops them all if one has a fault."""

from __future__ import annotations

import traceback
from typing import Any

from ...protocol.records.places import Noted
from ..runtime import tracing
from .background import Background
from .dataflow.facts import StatementFacts
from .job import JobState
from .jump.counters import ScriptCounters
from .jump.jumps import Jumps
from .jump.sources import ItemSources
from .side_trials.branch import Branch
from .side_trials.runner import SideTrials
from .side_trials.sides import Sides
from .trace.loop_tracer import LoopTracer
from .trace.operands import Operands
from .trace.own_statements import OwnStatements
from .unseen_sizes import UnseenSizes


class CoverParts:
    """Each knows only those that are made before it."""

    def __init__(self, job: JobState) -> None:
        self.job, self.has_stopped = job, False
        self.counters = ScriptCounters()
        self.sources = ItemSources(job.session, job.steps, job.framework)
        self._unseen_sizes = unseen_sizes = UnseenSizes(job)
        branches: dict[StatementFacts, Branch] = {}
        self._trials = trials = SideTrials(job, unseen_sizes, branches)
        self.sides = Sides(job, trials, branches, self.guarded)
        self.background = Background(job, trials, unseen_sizes)
        jumps = Jumps(
            job, self.counters, self.sources, self.sides, trials, unseen_sizes, self.report
        )
        self.operands = Operands(job, self.counters, jumps)
        self.own_statements = OwnStatements(job, self.sides, trials, self.guarded)
        self.loop_tracer = LoopTracer(
            job, jumps, trials, self.background, unseen_sizes, self.report
        )

    def report(self) -> None:
        self.sides.report()
        self._unseen_sizes.report()
        self.job.framework.datasets.report()

    def guarded(self, action: Any, *arguments: Any) -> Any:
        """A fault of ours must not become the script's."""
        steps = self.job.steps
        was_paused, steps.is_paused = steps.is_paused, True
        try:
            with self.job.framework.unseen():
                return action(*arguments)
        except Exception:
            self.job.session.write(Noted("probe-error", detail=traceback.format_exc()))
            self._trials.fail(traceback.format_exc())
            self.stop()
        finally:
            steps.is_paused = was_paused

    def never_start(self) -> None:
        self.has_stopped = True

    def stop(self) -> None:
        self.has_stopped, tracing.on_call = True, None
        self.job.scout.forget()
        self.job.loops.abandon()
        self.counters.clear()
        self.sources.clear()
