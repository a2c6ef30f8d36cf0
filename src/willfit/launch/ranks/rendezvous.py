"""Where a job's ranks meet. The other end is probe/ranks/link.py.

The socket has a name but no file or port, and answers only the user's own processes. A request and
its answer are one line of JSON each.
"""

import json
import os
import socket
import struct
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from willfit.launch.ranks.process_groups import ProcessGroup

_CREDENTIALS = struct.Struct("3i")  # the process, its user and its group


class Rendezvous:
    def __init__(self, run_directory: Path) -> None:
        self._groups: list[ProcessGroup] = []
        self._lock = threading.Lock()
        self._address = f"\0{run_directory.name}"

    def __enter__(self) -> "Rendezvous":
        self._listener = socket.socket(socket.AF_UNIX)
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        with suppress(OSError):  # only a job with ranks would notice, and it fails
            self._listener.bind(self._address)
            self._listener.listen()
        self._accepting.start()
        return self

    def __exit__(self, *error: object) -> None:
        for group in self._groups:
            group.close()
        with suppress(OSError), socket.socket(socket.AF_UNIX) as caller:
            self._listener.shutdown(socket.SHUT_RDWR)
            caller.connect(self._address)  # where that alone does not wake the thread
        self._accepting.join(1)
        self._listener.close()

    @property
    def has_ranks(self) -> bool:
        return any(group.size > 1 for group in self._groups)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                connection = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError, ValueError), connection, connection.makefile("rb") as lines:
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            pid, user, _ = _CREDENTIALS.unpack(peer)
            for line in lines if user == os.geteuid() else ():
                answer = self._answer(pid, *json.loads(line))
                connection.sendall(json.dumps(answer).encode() + b"\n", socket.MSG_NOSIGNAL)

    def _answer(self, pid: int, request: str, *fields: Any) -> Any:
        if request == "join":
            return self._join(pid, *fields)
        group = self._groups[fields[0]]
        return group.vote(*fields[1:]) if request == "vote" else group.exchange(*fields[1:])

    def _join(self, pid: int, name: str, rank: int, size: int) -> int:
        """A job may use one port for one group after another."""
        with self._lock:
            for number, group in enumerate(self._groups):
                if (group.name, group.size) == (name, size) and group.admit(rank, pid):
                    return number
            self._groups.append(ProcessGroup(name, size))
            self._groups[-1].admit(rank, pid)
            return len(self._groups) - 1
