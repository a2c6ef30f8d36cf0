"""Runs the command for real, with its own streams, signals and exit code."""

import json
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from willfit.errors import UsageError
from willfit.launch.injection import link_probe, plan_settings
from willfit.launch.process.janitor import run_directory_with_janitor
from willfit.protocol.real_run import OutOfMemory, Peaks
from willfit.protocol.records.process import Process
from willfit.protocol.remedies import Remedies
from willfit.protocol.settings import RealRunSettings, save_settings

_RELAYED = "SIGHUP SIGINT SIGQUIT SIGTERM SIGUSR1 SIGUSR2 SIGALRM SIGXCPU"
_BROADCAST_SECONDS = 0.1


@dataclass(frozen=True)
class Refusal:
    """A process that ran out of memory. Only PyTorch leaves a snapshot."""

    process: Process
    step: int
    version: str
    error: str
    snapshot: bytes


def real_run(
    command: Sequence[str], remedies: Remedies, frameworks: Mapping[str, str]
) -> tuple[int, Refusal | None, list[Peaks]]:
    """The exit code is minus the signal's number if one killed the job."""
    with run_directory_with_janitor() as run_directory:
        directory = run_directory / "probe"
        directory.mkdir()
        link_probe(directory)
        save_settings(directory, RealRunSettings(plan_settings(remedies, frameworks)))
        paths = filter(None, [str(directory), os.environ.get("PYTHONPATH")])
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
        with _Relay(command) as relay:
            try:
                job = subprocess.Popen(command, env=variables, close_fds=False)
            except OSError as error:
                raise UsageError(f"Cannot start {command[0]}: {error.strerror}.") from None
            relay.begin(job)
            code = job.wait()
        return code, _first_refusal(directory) if code else None, list(_peaks(directory))


def _peaks(directory: Path) -> Iterator[Peaks]:
    for path in directory.glob("*.peaks"):
        with suppress(OSError, ValueError):  # it may have been killed while it wrote
            yield Peaks(*json.loads(path.read_bytes()))


def _first_refusal(directory: Path) -> Refusal | None:
    for path in sorted(directory.glob("*.failure"), key=os.path.getmtime):
        with suppress(OSError, ValueError):  # it may have been killed while it wrote
            left = OutOfMemory(*json.loads(path.read_bytes()))
            snapshot = b"" if left.error else path.with_suffix(".snapshot").read_bytes()
            return Refusal(Process(*left.process), left.step, left.version, left.error, snapshot)
    return None


class _Relay:
    """Passes on a signal that was sent to us alone.

    A terminal, `timeout` or a scheduler sends one to the job as well, and a second Ctrl-C would cut
    its shutdown short. An idle process beside the job shows which happened, by dying or not.
    """

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._job: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "_Relay":
        self._witness = self._start_witness()
        if threading.current_thread() is threading.main_thread():
            for number in (getattr(signal, name) for name in _RELAYED.split()):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # as under nohup
                    self._handlers[number] = signal.signal(number, self._relay)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self._witness.communicate()

    def _start_witness(self) -> subprocess.Popen[bytes]:
        # With the job's words, so that `pkill -f` finds it too.
        words = ["/bin/sh", "-c", "ulimit -c 0; read line", "sh", *self._command]
        quiet = subprocess.DEVNULL
        return subprocess.Popen(words, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)

    def begin(self, job: subprocess.Popen[bytes]) -> None:
        self._job = job
        for number in self._early:
            job.send_signal(number)

    def _relay(self, number: int, frame: object) -> None:
        if self._job is None:
            self._early.append(number)
            return
        witness = self._witness
        with suppress(subprocess.TimeoutExpired):
            witness.wait(_BROADCAST_SECONDS)
        if witness.returncode is None:
            self._job.send_signal(number)
        elif witness is self._witness:
            self._witness = self._start_witness()
            witness.communicate()
