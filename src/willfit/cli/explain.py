"""willfit explain"""

import os
import sys

import click

from willfit.cli.shared import json_option, make_console, require_outputs
from willfit.logs import explain_logs
from willfit.reports.explanation import print_explanation
from willfit.reports.json_report import explanation_json
from willfit.saving import write_output


@click.command()
@click.argument("files", nargs=-1, metavar="[LOG]...")
@json_option
def explain(files: tuple[str, ...], json_file: str | None) -> None:
    """Say what an out-of-memory log, or a PyTorch memory snapshot, means.

    \b
    Examples:
      willfit explain crash.log
      willfit explain before.log after.log
      python train.py 2>&1 | willfit explain

    With no LOG it reads standard input, so you can paste one. Of several, it explains the last
    and says whether the figures moved. It exits with 0 once it has read them.
    """
    require_outputs({"--json": json_file}, inputs=files)
    if not files and sys.stdin.isatty():
        keys = "Ctrl-Z and Enter" if os.name == "nt" else "Ctrl-D"
        click.echo(f"Paste the log, then press {keys} on a new line.", err=True)
    explanation = explain_logs(*files or ["-"])
    print_explanation(explanation, make_console(stderr=json_file == "-"))
    if json_file is not None:
        write_output(json_file, explanation_json(explanation).encode())
