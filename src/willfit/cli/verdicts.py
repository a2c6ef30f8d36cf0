"""What the verbs that end in a verdict have in common. `outputs` are files, by option."""

import sys
from collections.abc import Callable
from typing import NoReturn

from willfit.cli.shared import make_console, require_outputs
from willfit.formats.secrets import HIDDEN
from willfit.public.results import Comparison, Result
from willfit.reports.comparison import print_comparison
from willfit.reports.json_report import comparison_json, json_report
from willfit.reports.terminal import print_report
from willfit.reports.wording import next_command
from willfit.saving import write_output

Outputs = dict[str, str | None]


def job_outputs(json_file: str | None, html_file: str | None, save: str | None) -> Outputs:
    """Those of a verb that runs a job, refused before it starts if they cannot be written."""
    outputs = {"--json": json_file, "--html": html_file, "-o": save}
    require_outputs(outputs)
    return outputs


def conclude(result: Result, outputs: Outputs, verbose: bool) -> NoReturn:
    console = make_console(stderr="-" in outputs.values())
    try:
        print_report(result, console, verbose)
        if HIDDEN in next_command(result):
            console.print(f"A capture holds no secrets. Put yours in place of each {HIDDEN}.")
    finally:
        write_reports(outputs, lambda: json_report(result), result.to_html)
    sys.exit(result.exit_code)


def conclude_comparison(comparison: Comparison, outputs: Outputs, verbose: bool) -> NoReturn:
    try:
        print_comparison(comparison, make_console(stderr="-" in outputs.values()), verbose)
    finally:
        write_reports(outputs, lambda: comparison_json(comparison), comparison.to_html)
    sys.exit(comparison.after.exit_code)


def write_reports(outputs: Outputs, json: Callable[[], str], html: Callable[[], str]) -> None:
    for option, make in ("--json", json), ("--html", html):
        if (name := outputs[option]) is not None:
            write_output(name, make().encode())
