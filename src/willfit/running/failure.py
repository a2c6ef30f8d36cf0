"""Turns a real job's last moment into a capture, and judges it as a dry run's would be."""

import io
import itertools
import os
from dataclasses import replace

from willfit.analysis import analyse
from willfit.analysis.result import Result
from willfit.errors import UsageError
from willfit.formats.capture import Capture, CardSpec, Framework, Run
from willfit.formats.capture.file import dump_capture
from willfit.launch.real_run import Refusal
from willfit.launch.stages import stage_name
from willfit.saving import write_output
from willfit.snapshots.reading import load_trace, stage_of
from willfit.sources.frames import describe_frames


def keep_capture(
    refusal: Refusal, command: list[str], card: CardSpec, remedies: list[str], name: str
) -> tuple[Result, str]:
    """Returns the report, and the file's name if it could be written."""
    trace = load_trace(io.BytesIO(refusal.snapshot), "The job's snapshot")
    stage = stage_of(trace, stage_name(refusal.process.arguments))
    stage.python, stage.exit_code = refusal.process.python, 1
    stage.framework = Framework("torch", refusal.version, "", "")
    stage.steps, stage.notes = [(0, refusal.step)], []
    describe_frames(stage, refusal.process)
    # What the allocator could not have was taken by the context and by other programs.
    others = card.capacity_bytes - card.context_bytes - sum(trace.refusal or ())
    if card.local:  # as it was by then
        free = card.capacity_bytes - max(0, others)
        card = replace(card, local=replace(card.local, free_bytes=free))
    run = Run(card, hard=True, ending="exited", exit_code=1, seconds=0, stages=[stage])
    capture = Capture(command, [card], max(0, others), [run], remedies)
    name = name or _unused_name()
    try:
        write_output(name, dump_capture(capture))
    except UsageError:  # the report and the job's exit code matter more
        name = ""
    return analyse(capture), name


def _unused_name() -> str:
    names = (f"out-of-memory{f'-{n}' * (n > 1)}.willfit" for n in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))
