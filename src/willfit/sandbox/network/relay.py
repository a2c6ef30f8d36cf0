"""Stands between the job and a store that --allow-read names, and passes on only its reads."""

import asyncio
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.request import getproxies

from willfit.errors import UsageError
from willfit.sandbox.network import addresses, http, postgres, redis
from willfit.sandbox.network.gate import Server
from willfit.sandbox.network.link import StoreLink, UnknownProtocolError
from willfit.sandbox.network.rules import Endpoint, parse_endpoint, protocol_of
from willfit.sandbox.protection import Protection

_CONNECT_SECONDS = 60


class Relays:
    def __init__(self, protection: Protection, hold: Callable[[str, str, str], None]) -> None:
        self._protection, self._hold = protection, hold
        self._open: dict[tuple[Endpoint, Endpoint, int], tuple[Server, bytes]] = {}
        self._lock = threading.Lock()
        self.proxies = () if protection.offline else _proxies()

    def address(self, endpoint: Endpoint, named: Endpoint, family: int, reads: bool) -> bytes:
        """Where the job is to connect instead. Without `reads`, the endpoint is only a proxy."""
        with self._lock:
            if (endpoint, named, family) not in self._open:
                listener, address = addresses.private_listener(family)
                server = Server(listener, partial(self._serve, endpoint, named, reads))
                self._open[endpoint, named, family] = server, address
            return self._open[endpoint, named, family][1]

    def close(self) -> None:
        for server, _ in self._open.values():
            server.close()

    def _serve(self, endpoint: Endpoint, named: Endpoint, reads: bool, job: socket.socket) -> None:
        def refuse(what: str, host: Endpoint = named) -> None:
            self._hold("refused", f"{what} {host}", host.flag("--allow-host"))

        with _connect(endpoint) as store:
            link = StoreLink(job, store, named, refuse)
            try:
                asyncio.run(self._relay(link, reads))
            except (UnknownProtocolError, ValueError, asyncio.LimitOverrunError, ssl.SSLError):
                refuse("encrypted or unknown traffic to")
            except asyncio.IncompleteReadError:
                pass

    async def _relay(self, link: StoreLink, reads: bool) -> None:
        try:
            first = await link.first_byte()
            protocol = protocol_of(first)
            if protocol == "http":
                await http.relay(link, self._protection, reads)
            elif protocol == "postgres" and reads:
                await postgres.relay(link)
            elif protocol == "redis" and reads:
                await redis.relay(link)
            elif first:
                raise UnknownProtocolError
        finally:
            await link.close()


def _connect(endpoint: Endpoint) -> socket.socket:
    if not addresses.is_unix(endpoint):
        return socket.create_connection((endpoint.host, endpoint.port), _CONNECT_SECONDS)
    store = socket.socket(socket.AF_UNIX)
    try:
        store.connect("\0" + endpoint.host[1:] if endpoint.host.startswith("@") else endpoint.host)
    except OSError:
        store.close()
        raise
    return store


def _proxies() -> tuple[Endpoint, ...]:
    found = []
    for scheme, url in getproxies().items():
        with suppress(UsageError):
            if scheme in ("http", "https", "all"):
                found.append(parse_endpoint(url, ""))
    return tuple(Endpoint(each.host, each.port or 80) for each in found)
