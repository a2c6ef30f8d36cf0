"""Starts a command under the seccomp filter.

Python that runs between fork and exec can deadlock where there are threads. So a fresh interpreter
runs `confine.py`, which is handed the command and its environment, and becomes it.
"""

import marshal
import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from willfit.errors import UsageError
from willfit.sandbox import seccomp

_SCRIPT = os.path.join(os.path.dirname(__file__), "confine.py")
# The interpreter may need these to start. With no others, nothing is preloaded into it.
_INTERPRETERS_VARIABLES = "LD_LIBRARY_PATH", "PYTHONHOME"


@dataclass(frozen=True)
class Confinement:
    files: bool
    network: bool
    required: bool  # otherwise the command also starts where the kernel refuses filters

    def start(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        descriptors: Mapping[int, int] | None = None,
        terminal: int | None = None,
        **popen_options: Any,
    ) -> subprocess.Popen[bytes]:
        """Like `Popen`, it returns once the command runs, and raises OSError if it cannot.

        `descriptors` maps each number that the command will find open to one of ours.
        """
        descriptors = dict(descriptors or {})
        request = marshal.dumps((*self._request(command, environment), descriptors, terminal))
        passed = [*descriptors.values(), *([] if terminal is None else [terminal])]
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                process = _start_script(theirs, passed, popen_options)
            try:
                _require_started(_exchange(ours, request), process)
            except BaseException:
                with process:
                    process.kill()
                raise
        return process

    def _request(self, command: Sequence[str], environment: Mapping[str, str]) -> tuple[Any, ...]:
        folders = [""] if os.path.dirname(command[0]) else os.get_exec_path(environment)
        paths = [os.path.join(folder, command[0]) for folder in folders]
        variables = [f"{name}={value}" for name, value in environment.items()]
        lists = [list(map(os.fsencode, each)) for each in (paths, command, variables)]
        code = seccomp.filter_code(self.files, self.network)
        return code, self.files, self.required, *lists


def _start_script(
    channel: socket.socket, passed: list[int], options: dict[str, Any]
) -> subprocess.Popen[bytes]:
    import fcntl  # not on Windows, where `report` must still load this module

    channel.setblocking(True)  # whatever the default timeout
    # Where our own standard streams are closed, the socket may have one of their numbers.
    number = fcntl.fcntl(channel, fcntl.F_DUPFD_CLOEXEC, 3)
    try:
        return subprocess.Popen(
            [sys.executable, "-B", "-S", _SCRIPT, str(number)],
            env={name: os.environ[name] for name in _INTERPRETERS_VARIABLES if name in os.environ},
            pass_fds=[number, *passed],
            **options,
        )
    finally:
        os.close(number)


def _exchange(channel: socket.socket, request: bytes) -> bytes:
    channel.setblocking(True)
    with suppress(ConnectionError), channel.makefile("rb") as answer:
        channel.sendall(request)
        channel.shutdown(socket.SHUT_WR)
        return answer.read()
    return b""


def _require_started(answer: bytes, process: subprocess.Popen[bytes]) -> None:
    from willfit.sandbox.confine import FILTER_REFUSED, STARTING  # Linux only

    if answer == FILTER_REFUSED:
        raise UsageError(
            "Cannot protect your files here: this kernel or container refuses seccomp filters. "
            "Nothing was run. With --unprotected the job runs anyway, and really overwrites and "
            "deletes what it would in a real run, with made-up weights."
        )
    if not answer:
        said = process.communicate()[0] or b""
        last = said.decode(errors="replace").strip().rpartition("\n")[2]
        raise UsageError(
            f"Nothing was run: {sys.executable}, which starts the job, ended with "
            f"{last or f'code {process.returncode}'}."
        )
    if error := answer.removeprefix(STARTING):
        raise OSError(int(error), os.strerror(int(error)))
