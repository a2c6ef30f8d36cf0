"""Clears up if willfit itself is killed: ends the job's processes and removes its directory."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from willfit.errors import needing_temporary_room
from willfit.launch.process.process_tree import kill_all
from willfit.sandbox.run_directory import make_run_directory, remove_run_directory

_CLEAR_UP = "import sys; from willfit.launch.process.janitor import clear_up; clear_up(sys.argv[1])"


@contextmanager
def run_directory_with_janitor() -> Iterator[Path]:
    """The janitor is a shell that waits for a line. If the pipe closes first, we have died."""
    run_directory = make_run_directory()
    try:
        janitor = subprocess.Popen(
            [
                "/bin/sh",
                "-c",
                'read line || exec "$@"',
                "sh",
                sys.executable,
                "-c",
                _CLEAR_UP,
                run_directory,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])},
            start_new_session=True,
        )
    except BaseException:
        remove_run_directory(run_directory)
        raise
    try:
        with needing_temporary_room(run_directory.parent):
            yield run_directory
    finally:
        remove_run_directory(run_directory)
        janitor.communicate(b"\n")


def clear_up(run_directory: str) -> None:
    kill_all(Path(run_directory))
    remove_run_directory(Path(run_directory))
