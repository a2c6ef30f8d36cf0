"""Takes the connections that are refused, to see whether the job wanted anything of them.

Many programs only look whether a port is open, or whether they are online. A job that neither sends
nor reads has lost nothing, and keeps its verdict.
"""

import select
import socket
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from willfit.sandbox.network import addresses
from willfit.sandbox.network.gate import Server
from willfit.sandbox.network.rules import Endpoint, protocol_of
from willfit.sandbox.network.services import is_one_way

_MOST_PLACES = 64  # each costs a thread
# A probe hangs up sooner than this, and no client gives up on a server's greeting so soon.
_SILENT_MILLISECONDS = 250
_SETTLING_SECONDS = 2
_CHUNK = 1 << 16

# Clients take these as final, whereas they try again and again if they are only cut off.
HTTP_REFUSAL = (
    b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\n"
    b"willfit refused this request. Its report names the flag that allows it.\n"
)
_TLS_HELLO, _TLS_ACCESS_DENIED = b"\x16", bytes.fromhex("15 0303 0002 02 31")


class Decoys:
    def __init__(
        self, wanted: Callable[[Endpoint, bytes | None], None], unused: Callable[[Endpoint], None]
    ) -> None:
        """`wanted` is also told the first byte that the job sent, if that is known."""
        self._wanted, self._unused = wanted, unused
        self._open: dict[tuple[Endpoint, int], tuple[Server, bytes]] = {}
        self._sockets: set[int] = set()
        self._undecided: Counter[Endpoint] = Counter()
        self._changed = threading.Condition()

    def address(self, endpoint: Endpoint, family: int, inode: int) -> bytes | None:
        """Where the job's socket is to connect instead."""
        with self._changed:
            if (endpoint, family) not in self._open:
                if len(self._open) == _MOST_PLACES:
                    return None
                listener, address = addresses.private_listener(family)
                self._open[endpoint, family] = (
                    Server(listener, partial(self._serve, endpoint)),
                    address,
                )
            self._undecided[endpoint] += inode not in self._sockets  # a client may ask again
            self._sockets.add(inode)
            return self._open[endpoint, family][1]

    def settle(self) -> None:
        """A connection that was not seen to end unused counts as wanted."""
        with self._changed:
            self._changed.wait_for(lambda: not +self._undecided, _SETTLING_SECONDS)
            for endpoint in +self._undecided:
                self._wanted(endpoint, None)
            self._undecided.clear()

    def close(self) -> None:
        for server, _ in self._open.values():
            server.close()

    def _serve(self, endpoint: Endpoint, job: socket.socket) -> None:
        first = None if is_one_way(endpoint) else _first_byte(job)
        with self._changed:
            if first is None:
                self._unused(endpoint)
            else:
                self._wanted(endpoint, first)
            self._undecided[endpoint] = max(self._undecided[endpoint] - 1, 0)
            self._changed.notify_all()
        if first == _TLS_HELLO or (first and protocol_of(first) == "http"):
            refusal = _TLS_ACCESS_DENIED if first == _TLS_HELLO else HTTP_REFUSAL
            job.sendall(refusal, socket.MSG_NOSIGNAL)
            job.shutdown(socket.SHUT_WR)
        elif not is_one_way(endpoint):
            return
        while job.recv(_CHUNK):  # closing now would reset the connection
            pass


def _first_byte(job: socket.socket) -> bytes | None:
    """Empty if the job waited to be greeted, and None if it neither sent nor read."""
    poll = select.poll()
    poll.register(job, select.POLLIN)
    with suppress(ConnectionError):
        if poll.poll(_SILENT_MILLISECONDS):
            return job.recv(1) or None
        # To close a socket with something unread in it is to reset the connection.
        job.send(b"\n", socket.MSG_NOSIGNAL)
        with suppress(OSError):
            job.shutdown(socket.SHUT_WR)
        first = job.recv(1)
        return first if first or not job.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) else None
    return None
