"""%%willfit, which checks a notebook's cell."""

import os
import shlex
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from willfit import api
from willfit.analysis.result import Remark
from willfit.cli.check import check, pass_through
from willfit.cli.verdicts import job_outputs, write_reports
from willfit.errors import UsageError, needing_temporary_room
from willfit.public.results import Result
from willfit.reports.json_report import json_report
from willfit.reports.wording import CELL_MAGIC

_ALONE = "The cell runs alone, in a new process: put the imports and definitions it needs in it."


def load_ipython_extension(shell: Any) -> None:
    shell.register_magic_function(willfit, "cell")


def willfit(line: str, cell: str) -> Result | None:
    """Check this cell on a virtual card. It takes the options of `willfit check`.

    The cell runs alone, in a new process: it neither sees nor changes the notebook's variables.
    """
    from IPython.core.error import UsageError as PlainError  # shown without a traceback

    try:
        with suppress(click.exceptions.Exit):  # after --help
            return _check_cell(cell, **_options(line))
    except UsageError as error:
        raise PlainError(str(error)) from None
    return None


def _options(line: str) -> dict[str, Any]:
    try:
        options = check.make_context(CELL_MAGIC, shlex.split(line, comments=True)).params
    except (click.UsageError, ValueError) as error:
        reason = error.format_message() if isinstance(error, click.UsageError) else f"{error}."
        raise UsageError(f"{reason} {CELL_MAGIC} takes the options of `willfit check`.") from None
    if words := options.pop("command"):
        raise UsageError(
            f"{CELL_MAGIC} checks its cell and takes no command, but got {words[0]!r}. Put a "
            'card\'s name in quotes: --gpu "RTX 3060".'
        )
    return options


def _check_cell(
    cell: str, json_file: str | None, html_file: str | None, verbose: bool, **options: Any
) -> Result:
    outputs = job_outputs(json_file, html_file, options["save"])
    if "-" in outputs.values():
        raise UsageError("A notebook has no standard output to write a report to. Name a file.")
    source = f"# {CELL_MAGIC}\n{cell}"  # so that lines have the numbers that the notebook shows
    _require_python(source)
    # A cell imports from the notebook's folder, and from any that the notebook has added.
    paths = os.pathsep.join(map(os.path.abspath, filter(os.path.isdir, [".", *_added_paths()])))
    with needing_temporary_room(tempfile.gettempdir()), tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "cell.py")
        script.write_text(source, encoding="utf-8")
        command = ["env", f"PYTHONPATH={paths}", sys.executable, str(script)]
        result = api.check(command, **options, on_output=pass_through if verbose else None)
    hints = [Remark("script-failed", _ALONE)] * any("NameError" in s.error for s in result.stages)
    result = replace(result, command=[CELL_MAGIC], gaps=result.gaps + hints)
    write_reports(outputs, lambda: json_report(result), result.to_html)
    return result


def _added_paths() -> list[str]:
    return [
        path
        for path in sys.path
        if not path.startswith((sys.prefix + "/lib", sys.base_prefix + "/lib"))
    ]


def _require_python(source: str) -> None:
    try:
        compile(source, "cell.py", "exec", dont_inherit=True)
    except SyntaxError as error:
        raise UsageError(
            f"Line {error.lineno} of the cell is not plain Python: {error.msg}. Lines that start "
            "with ! or % belong in another cell."
        ) from None
