"""PostgreSQL's wire protocol, version 3: the session starts read-only, and must stay so."""

import asyncio
import socket
import ssl
import struct

from willfit.sandbox.network import sql
from willfit.sandbox.network.link import (
    LARGEST_REQUEST,
    End,
    StoreLink,
    UnknownProtocolError,
    both_ways,
)

_TLS, _KERBEROS, _CANCEL = (struct.pack("!HH", 1234, code) for code in (5679, 5680, 5678))
_VERSION = b"\0\3"
_READ_ONLY = b"default_transaction_read_only\0"
_READ_ONLY_ERROR = b"\0C25006\0"
_SASL, _BOUND_TO_TLS = struct.pack("!I", 10), b"SCRAM-SHA-256-PLUS\0"
# Bind, close, describe, execute, flush, sync, terminate, and a password.
_HARMLESS = b"BCDEHSXp"
# This is no SQL, so the server itself answers with an error that quotes it, in its right turn.
_REFUSED = b'"willfit refused what is not known to be a read; see --allow-host"'


async def relay(link: StoreLink) -> None:
    job = await link.open(link.job_socket)
    start, wanted_tls = await _sized(job), False
    while start in (_TLS, _KERBEROS):
        wanted_tls |= start == _TLS
        await job.send(b"N")
        try:
            start = await _sized(job)
        except (asyncio.IncompleteReadError, ConnectionError):
            raise UnknownProtocolError from None  # it insists on encryption
    store = await link.open(link.store_socket, await _agree_on_tls(link) if wanted_tls else None)
    if start.startswith(_CANCEL):  # of its own query, whose key only it has
        await store.send(_message(b"", start))
        return
    if not start.startswith(_VERSION) or b"replication" in start[4:].split(b"\0")[::2]:
        raise UnknownProtocolError
    # The last value of a setting is the one that counts.
    await store.send(_message(b"", start[:-1] + _READ_ONLY + b"on\0\0"))
    await both_ways(_requests(link, job, store), _answers(link, job, store), store)


async def _agree_on_tls(link: StoreLink) -> ssl.SSLContext | None:
    """As the client would have: one that goes on without TLS checks no certificate either."""
    if link.store_socket.family == socket.AF_UNIX:
        return None
    loop = asyncio.get_running_loop()
    await loop.sock_sendall(link.store_socket, _message(b"", _TLS))
    if await loop.sock_recv(link.store_socket, 1) != b"S":
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


async def _requests(link: StoreLink, job: End, store: End) -> None:
    while True:
        kind, body = await job.reader.readexactly(1), await _sized(job)
        if kind in b"QP":  # a query; or a name, a query and its parameters' types
            fields = body.split(b"\0", 1 + (kind == b"P"))
            if len(fields) < 2:
                raise UnknownProtocolError
            if not sql.is_read(fields[-2].decode("latin-1")):
                link.refuse("a PostgreSQL write to")
                body = b"\0".join([*fields[:-2], _REFUSED, fields[-1]])
        elif kind not in _HARMLESS:
            raise UnknownProtocolError
        await store.send(_message(kind, body))


async def _answers(link: StoreLink, job: End, store: End) -> None:
    while True:
        kind, body = await store.reader.readexactly(1), await _sized(store, 1 << 31)
        is_writable = kind == b"S" and body == _READ_ONLY + b"off\0"  # a stored function did it
        if is_writable or (kind == b"E" and _READ_ONLY_ERROR in body):
            link.refuse("a PostgreSQL write to")
        if is_writable:
            return
        if kind == b"R" and body.startswith(_SASL):
            body = body.replace(_BOUND_TO_TLS, b"")  # the job's end has no TLS
        await job.send(_message(kind, body))


async def _sized(end: End, most: int = LARGEST_REQUEST) -> bytes:
    size = int.from_bytes(await end.reader.readexactly(4), "big") - 4
    if not 0 <= size <= most:
        raise UnknownProtocolError
    return await end.reader.readexactly(size)


def _message(kind: bytes, body: bytes) -> bytes:
    return kind + struct.pack("!I", len(body) + 4) + body
