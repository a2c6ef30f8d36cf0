"""Runs the command on a virtual card; and again without a shortcut that did not hold."""

import subprocess
from collections.abc import Sequence
from dataclasses import replace

from willfit.analysis.reruns import (
    has_jumped,
    may_have_failed_on_stand_in,
    refutes_nothing,
    skipping_may_have_broken,
    wants_all_ranks,
)
from willfit.formats.capture import CardSpec, Run
from willfit.launch.injection import environment, install_card, install_probe
from willfit.launch.monitor import RunMonitor
from willfit.launch.options import Options
from willfit.launch.preflight import require_command, require_supported_platform
from willfit.launch.process import process_tree
from willfit.launch.process.janitor import run_directory_with_janitor
from willfit.launch.process.output import Output
from willfit.launch.process.signals import Interruptions
from willfit.sandbox import Sandbox


def dry_run(command: Sequence[str], card: CardSpec, options: Options) -> tuple[Run, str]:
    """Return the run, and the end of what the command printed."""
    require_supported_platform()
    require_command(command)
    options = options.bounded()
    run, output = _run_once(command, card, options)
    if options.ranks == "auto" and wants_all_ranks(run):
        options, seconds = replace(options, ranks="all"), run.seconds
        run, output = _run_once(command, card, options)
        run = replace(run, seconds=seconds + run.seconds)
    if may_have_failed_on_stand_in(run):
        options = replace(options, follows_every_value=True)
        again, new_output = _run_once(command, card, options)
        seconds = run.seconds + again.seconds
        if refutes_nothing(again, run):
            return replace(run, seconds=seconds), output
        run, output = replace(again, seconds=seconds), new_output
    while options.skips and not options.itinerary and skipping_may_have_broken(run):
        options = replace(options, jumps=False, skips=options.jumps and has_jumped(run))
        again, new_output = _run_once(command, card, options)
        seconds = run.seconds + again.seconds
        if refutes_nothing(again, run):
            return replace(run, seconds=seconds), output
        lines = (note.detail for stage in run.stages for note in stage.noted("strayed"))
        line = next(lines, run.strayed_at)
        run = replace(again, seconds=seconds, skipping_failed=True, strayed_at=line)
        output = new_output
    return run, output


def _run_once(command: Sequence[str], card: CardSpec, options: Options) -> tuple[Run, str]:
    options = replace(options, timeout=options.seconds_left)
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
