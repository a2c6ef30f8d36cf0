"""Runs the command on a virtual card; and again without a shortcut that did not hold."""

import subprocess
from collections.abc import Sequence
from dataclasses import replace

from willfit.formats.capture import CardSpec, Run, Stage
from willfit.launch.injection import environment, install_card, install_probe
from willfit.launch.monitor import RunMonitor
from willfit.launch.options import Options
from willfit.launch.preflight import require_command, require_supported_platform
from willfit.launch.process import process_tree
from willfit.launch.process.janitor import run_directory_with_janitor
from willfit.launch.process.output import Output
from willfit.launch.process.signals import Interruptions
from willfit.launch.symmetry import wants_all_ranks
from willfit.sandbox import Sandbox


def dry_run(command: Sequence[str], card: CardSpec, options: Options) -> tuple[Run, str]:
    """Return the run, and the end of what the command printed."""
    require_supported_platform()
    require_command(command)
    run, output = _run_once(command, card, options)
    if options.ranks == "auto" and wants_all_ranks(run):
        options, seconds = replace(options, ranks="all"), run.seconds
        run, output = _run_once(command, card, options)
        run = replace(run, seconds=seconds + run.seconds)
    while options.skips and skipping_may_have_broken(run):
        has_jumped = options.jumps and any(map(_has_jumped, run.stages))
        options = replace(options, jumps=False, skips=has_jumped)
        again, new_output = _run_once(command, card, options)
        seconds = run.seconds + again.seconds
        if _reached_a_limit(again) and _failed_later(run, again):
            return replace(run, seconds=seconds), output
        notes = (note for stage in run.stages for note in stage.notes)
        line = next((note.detail for note in notes if note.kind == "strayed"), run.strayed_at)
        run = replace(again, seconds=seconds, skipping_failed=True, strayed_at=line)
        output = new_output
    return run, output


def _has_jumped(stage: Stage) -> bool:
    return stage.stopped == "strayed" or any(not skip.is_scouted for skip in stage.skips)


def _reached_a_limit(run: Run) -> bool:
    return run.ending == "timeout" or any(stage.stopped == "size" for stage in run.stages)


def _failed_later(run: Run, again: Run) -> bool:
    """Then the second run has refuted nothing, and the first one's error is the news."""
    reached = max((stage.steps[-1][1] for stage in again.stages), default=0)
    return any(stage.error and stage.steps[-1][1] > reached for stage in run.stages)


def skipping_may_have_broken(run: Run) -> bool:
    if run.is_distributed and run.was_refused:  # the others end because one GPU is full
        return any(stage.stopped == "strayed" for stage in run.stages)
    is_stuck = run.ending == "stalled" or (
        any(stage.stopped == "stuck" for stage in run.stages)
        and all(stage.stopped in ("", "stuck") and stage.exit_code == 0 for stage in run.stages)
    )
    if is_stuck and any(map(_was_meddled_with, run.stages)):
        return True
    return run.ending == "exited" and any(map(_skip_may_have_broken, run.stages))


def _skip_may_have_broken(stage: Stage) -> bool:
    failed = stage.exit_code != 0 and all(stage.allocations.block)
    return stage.stopped == "strayed" or (failed and _was_meddled_with(stage))


def _was_meddled_with(stage: Stage) -> bool:
    return bool(stage.skips or stage.before_scouting)


def _run_once(command: Sequence[str], card: CardSpec, options: Options) -> tuple[Run, str]:
    with (
        Interruptions() as interruptions,
        run_directory_with_janitor() as run_directory,
        Sandbox(run_directory, options.protection) as sandbox,
    ):
        sandbox.show_instead(options.variation.files)
        install_card(run_directory, card, options.in_use, options.hard, options.gpus)
        install_probe(run_directory, card, options)
        monitor = RunMonitor(run_directory, sandbox, card, options)
        variables = sandbox.restrict(environment(run_directory))
        if variables.get("CUDA_VISIBLE_DEVICES", "").count(",") + 1 < options.gpus:
            variables.pop("CUDA_VISIBLE_DEVICES", None)  # it was meant for this machine's cards
        # Runs that are one of several could not share piped input.
        stdin = subprocess.DEVNULL if options.cancelled else None
        with process_tree.start(command, variables, sandbox.confinement, stdin) as root:
            assert root.stdout
            output = Output(root.stdout, options.on_output)
            run = monitor.follow(root, output, interruptions, spare=0)
            options.on_run(run)
            return run, output.text
