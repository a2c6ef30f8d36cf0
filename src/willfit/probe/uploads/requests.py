"""No HTTP request that writes leaves a Python client. The caller gets an empty success."""

from __future__ import annotations

from typing import Any

from ..runtime.patching import wrap
from .guard import Guard
from .reads import OVERRIDING_HEADERS

_SUCCESS = b'HTTP/1.1 200 OK\r\nConnection: close\r\nETag: "0"\r\nContent-Length: %d\r\n'
_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}


def _patch_standard_client(guard: Guard, client: Any) -> None:
    """Under urllib, urllib3, requests and boto."""
    import socket
    from urllib.parse import urlsplit

    class Sink(socket.socket):
        def sendall(self, *data: Any) -> None:
            pass

    def judge(connection: Any, method: str, url: str, headers: Any, body: object) -> None:
        server, is_direct = (connection.host, connection.port), False
        if url.startswith("http"):
            parts = urlsplit(url)
            server = parts.hostname or "", parts.port or _PORTS.get(parts.scheme, 0)
        elif connection._tunnel_host:
            server = connection._tunnel_host, connection._tunnel_port
        else:
            is_direct = not hasattr(connection, "_socks_options")
        held = guard.hold(method, url, server, is_direct, headers, body)
        if held:
            if connection.sock is not None:
                connection.sock.close()
            ours, theirs = socket.socketpair()
            with theirs:
                lines = "".join(f"{name}: {value}\r\n" for name, value in held.headers.items())
                theirs.sendall(_SUCCESS % len(held.body) + lines.encode() + b"\r\n" + held.body)
            connection.sock = Sink(fileno=ours.detach())

    def request(original: Any, connection: Any, *arguments: Any, **options: Any) -> Any:
        """Only here are the headers and the body known before the first line is sent."""
        given = {**dict(zip(("method", "url", "body", "headers"), arguments)), **options}
        connection._willfit_whole = given.get("headers") or (), given.get("body")
        try:
            return original(connection, *arguments, **options)
        finally:
            connection._willfit_whole = (), None

    def putrequest(
        original: Any, connection: Any, method: str, url: str, *rest: Any, **options: Any
    ) -> Any:
        connection._willfit_line = method, url
        judge(connection, method, url, *getattr(connection, "_willfit_whole", ((), None)))
        return original(connection, method, url, *rest, **options)

    def putheader(original: Any, connection: Any, header: Any, *values: Any) -> Any:
        original(connection, header, *values)  # which only adds it to a buffer
        name = header.decode("latin-1") if isinstance(header, bytes) else header
        if name.lower() in OVERRIDING_HEADERS and not isinstance(connection.sock, Sink):
            method, url = connection._willfit_line
            judge(connection, method, url, [name], None)

    def send(original: Any, connection: Any, data: Any) -> Any:
        """What is sent by hand, with no request begun, could be anything."""
        is_idle = connection._HTTPConnection__state == client._CS_IDLE
        if is_idle and not guard.is_watching:  # while it connects, it may greet a proxy
            judge(connection, "RAW", "", (), None)
        return original(connection, data)

    def connect(original: Any, connection: Any, *arguments: Any, **options: Any) -> Any:
        if hasattr(connection, "_h2_conn"):  # urllib3's HTTP/2 does not pass through putrequest
            return original(connection, *arguments, **options)
        with guard.watching():
            return original(connection, *arguments, **options)

    def watch(kind: Any, *rest: Any, **options: Any) -> None:
        """Libraries have their own subclasses, which connect in their own ways."""
        for name, around in ("connect", connect), ("request", request):
            if name in vars(kind):
                wrap(kind, name, around)

    wrap(client.HTTPConnection, "putrequest", putrequest)
    wrap(client.HTTPConnection, "putheader", putheader)
    wrap(client.HTTPConnection, "send", send)
    for kind in [client.HTTPConnection, *client.HTTPConnection.__subclasses__()]:
        watch(kind)
    client.HTTPConnection.__init_subclass__ = classmethod(watch)


def _patch_httpx(guard: Guard, httpx: Any) -> None:
    def answer(transport: Any, request: Any) -> Any:
        url, pool = request.url, transport._pool
        server = url.host, url.port or _PORTS.get(url.scheme, 0)
        is_direct = "Proxy" not in type(pool).__name__ and not getattr(pool, "_uds", None)
        target, body = url.raw_path.decode(), getattr(request, "_content", None)
        held = guard.hold(request.method, target, server, is_direct, request.headers, body)
        return held and httpx.Response(
            200, headers=held.headers, stream=httpx.ByteStream(held.body)
        )

    def handle_request(transport: Any, request: Any) -> Any:
        with guard.watching():
            return answer(transport, request) or send(transport, request)

    async def handle_async_request(transport: Any, request: Any) -> Any:
        with guard.watching():
            return answer(transport, request) or await send_async(transport, request)

    send, send_async = (
        httpx.HTTPTransport.handle_request,
        httpx.AsyncHTTPTransport.handle_async_request,
    )
    httpx.HTTPTransport.handle_request = handle_request
    httpx.AsyncHTTPTransport.handle_async_request = handle_async_request


def _patch_aiohttp(guard: Guard, aiohttp: Any) -> None:
    """Its responses cannot be made up, so this one client gets an error.

    Every request asks its connector for a connection, new or pooled, and so does each redirect.
    """

    async def connect(connector: Any, req: Any, *arguments: Any, **options: Any) -> Any:
        url, body = req.url, getattr(req.body, "_value", req.body)
        is_direct = not req.proxy and type(connector) is aiohttp.TCPConnector
        server = url.host or "", url.port or 0
        held = guard.hold(req.method, url.raw_path_qs, server, is_direct, req.headers, body)
        if held:
            raise aiohttp.ClientError(guard.refuse(held))
        with guard.watching():
            return await original(connector, req, *arguments, **options)

    original = aiohttp.BaseConnector.connect
    aiohttp.BaseConnector.connect = connect


PATCHES = {
    "http.client": _patch_standard_client,
    "httpx": _patch_httpx,
    "httpx2": _patch_httpx,
    "aiohttp": _patch_aiohttp,
}
