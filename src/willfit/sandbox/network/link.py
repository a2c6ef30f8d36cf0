"""One connection through a relay: the job's end, and the store's."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from willfit.sandbox.network.rules import Endpoint

LARGEST_REQUEST = 1 << 26
CHUNK = 1 << 16


class UnknownProtocolError(Exception):
    """Its reads cannot be told from its writes."""


class End:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    async def send(self, data: bytes) -> None:
        self.writer.write(data)
        await self.writer.drain()

    async def copy_to(self, other: "End") -> None:
        while data := await self.reader.read(CHUNK):
            await other.send(data)


class StoreLink:
    def __init__(
        self, job: socket.socket, store: socket.socket, named: Endpoint, refuse: Callable[..., None]
    ) -> None:
        self.job_socket, self.store_socket, self.named, self.refuse = job, store, named, refuse
        self._ends: list[End] = []
        for each in job, store:
            each.setblocking(False)

    async def first_byte(self) -> bytes:
        """It is left unread. In each protocol that is known here, the client speaks first."""
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        for each in self.job_socket, self.store_socket:
            loop.add_reader(each, ready.set)
        await ready.wait()
        for each in self.job_socket, self.store_socket:
            loop.remove_reader(each)
        with suppress(BlockingIOError):
            if self.store_socket.recv(1, socket.MSG_PEEK):
                raise UnknownProtocolError
            return b""
        return self.job_socket.recv(1, socket.MSG_PEEK)

    async def open(self, which: socket.socket, tls: ssl.SSLContext | None = None) -> End:
        name = self.named.host if tls else None
        streams = await asyncio.open_connection(sock=which, ssl=tls, server_hostname=name)
        self._ends.append(End(*streams))
        return self._ends[-1]

    async def close(self) -> None:
        for end in self._ends:
            end.writer.close()
            with suppress(OSError):
                await end.writer.wait_closed()


async def both_ways(
    requests: Coroutine[Any, Any, None], answers: Coroutine[Any, Any, None], store: End
) -> None:
    """A job that has no more to ask still gets its answers."""

    async def ask() -> None:
        with suppress(asyncio.IncompleteReadError):
            await requests
        if store.writer.can_write_eof():
            store.writer.write_eof()
            await asyncio.Future()

    tasks = [asyncio.create_task(ask()), asyncio.create_task(answers)]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
