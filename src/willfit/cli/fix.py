"""willfit fix"""

import sys
from typing import Any

import click

from willfit import api
from willfit.cli.job_options import job_options, remedy_option
from willfit.cli.shared import html_option, json_option, make_console
from willfit.cli.status import status_line
from willfit.cli.verdicts import job_outputs, write_reports
from willfit.fixes.result import FixProgress
from willfit.reports.fixes import print_fixes
from willfit.reports.json_report import fixes_json
from willfit.units import counted


@click.command(context_settings={"allow_interspersed_args": False})
@job_options
@click.option(
    "--vary",
    multiple=True,
    metavar="NAME[=VALUES]",
    help="Try this setting, or these values of it.",
)
@click.option(
    "--keep", multiple=True, metavar="NAME", help="Leave this setting alone; '*' is all but --vary."
)
@click.option("--apply", is_flag=True, help="Write the best plan's edits to your files.")
@click.option(
    "--jobs", type=int, metavar="N", help="Trials at a time. Default: one a core, up to 8."
)
@remedy_option
@click.option("-o", "--output", "save", metavar="FILE", help="Save the plan for `willfit run`.")
@json_option
@html_option
@click.option("-v", "--verbose", is_flag=True, help="List every plan and every setting.")
def fix(
    command: tuple[str, ...],
    json_file: str | None,
    html_file: str | None,
    verbose: bool,
    **options: Any,
) -> None:
    """Find which settings matter, and the smallest verified change that fits.

    \b
    Examples:
      willfit fix --gpu T4 -- python train.py --config c.yaml
      willfit fix --gpu "RTX 2060" --keep image_size --vary optimizer=sgd,lion -- python train.py
      willfit fix --gpu T4 --gpu L4 --gpu H100 -- python train.py

    If the job fits, or for several cards, it finds the largest batch. Ctrl-C gives what it has.

    Exit codes: 0 it fits or a plan does, 1 none does, 2 wrong usage, 3 could not tell.
    """
    outputs = job_outputs(json_file, html_file, options["save"])
    with status_line(_describe) as on_progress:
        fixes = api.fix(command, **options, on_progress=on_progress)
    try:
        print_fixes(fixes, make_console(stderr="-" in outputs.values()), verbose)
    finally:  # `| head` closes the pipe
        write_reports(outputs, lambda: fixes_json(fixes), fixes.to_html)
    if options["save"] and not fixes.saved:
        make_console(stderr=True).print("No plan was saved: no remedy of `willfit run` is enough.")
    sys.exit(fixes.exit_code)


def _describe(progress: FixProgress) -> str:
    done = counted(progress.trials, "trial")
    lines = [f"{progress.seconds:.0f} s · {done} · trying {progress.trying}"]
    lines += [f"fits: {'; '.join(plan.changes)}" for plan in progress.plans]
    return "\n".join(lines)
