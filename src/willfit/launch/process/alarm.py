"""How a process says that its journal was cut short, when nothing more can be written.

It shortens a file to the number of the error, or else removes it: see virtual/c/core/journal.c. The
journal itself cannot show the loss, since it may not even exist.
"""

import os
from pathlib import Path

from willfit.errors import NO_ROOM, UsageError, temporary_folder_is_full

_QUIET_LENGTH = 4096  # above every error's number


class Alarm:
    def __init__(self, run_directory: Path) -> None:
        self._path = run_directory / "alarm"
        with self._path.open("wb") as file:
            file.truncate(_QUIET_LENGTH)

    def require_whole_journals(self) -> None:
        try:
            number = self._path.stat().st_size
        except FileNotFoundError:
            raise UsageError(
                f"The run's record in {self._path.parents[1]} was lost, so there is no verdict. "
                "Set TMPDIR to a folder that has room, and that nothing clears."
            ) from None
        if number in NO_ROOM:
            raise temporary_folder_is_full(self._path.parents[1])
        if number != _QUIET_LENGTH:
            raise UsageError(
                f"A process of the job could not record what it did: {os.strerror(number)}. So "
                "there is no verdict. See its limits with `ulimit -a`."
            )
