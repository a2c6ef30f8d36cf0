"""Plain HTTP from any client, and its way through a proxy to a host that the user has allowed."""

import re
from urllib.parse import urlsplit

from willfit.probe.uploads.reads import is_read
from willfit.sandbox.network.decoy import HTTP_REFUSAL
from willfit.sandbox.network.link import CHUNK, End, StoreLink, UnknownProtocolError, both_ways
from willfit.sandbox.network.rules import Endpoint, plain_host
from willfit.sandbox.protection import Protection

_HEAD = re.compile(r"([A-Z]+) (\S+) HTTP/1\.[01]\r\n((?:[\w-]+:[^\r\n]*\r\n)*)\r\n")
_PORTS = {"http": 80, "https": 443}


async def relay(link: StoreLink, protection: Protection, reads: bool) -> None:
    job, store = await link.open(link.job_socket), await link.open(link.store_socket)
    await both_ways(_requests(link, job, store, protection, reads), store.copy_to(job), store)


async def _requests(
    link: StoreLink, job: End, store: End, allowed: Protection, reads: bool
) -> None:
    while True:
        raw = await job.reader.readuntil(b"\n")
        while not raw.endswith((b"\n\r\n", b"\n\n")) and b" HTTP/1." in raw:
            raw += await job.reader.readuntil(b"\n")
        head = _HEAD.fullmatch(raw.decode("latin-1"))
        if not head:
            raise UnknownProtocolError
        method, target, lines = head.groups()
        headers = [line.lower().split(":", 1) for line in lines.split("\r\n")[:-1]]
        sizes = [value.strip() for name, value in headers if name == "content-length"]
        is_chunked = any(name == "transfer-encoding" for name, _ in headers)
        beyond = _beyond_proxy(method, target)
        if beyond and _is_among(allowed.allow_hosts, beyond) and not is_chunked:
            await store.send(raw)
            if method == "CONNECT":
                return await job.copy_to(store)
            await store.send(await job.reader.readexactly(int(sizes[0]) if sizes else 0))
        elif (
            (_is_among(allowed.allow_reads, beyond) if beyond else reads)
            and is_read(method, target, [name for name, _ in headers])
            and not is_chunked
            and set(sizes) <= {"0"}
        ):
            await store.send(raw)
        else:
            link.refuse(method, beyond or link.named)
            await job.send(HTTP_REFUSAL)
            job.writer.write_eof()
            while await job.reader.read(CHUNK):  # closing now would lose it the answer
                pass
            return None


def _beyond_proxy(method: str, target: str) -> Endpoint | None:
    if method != "CONNECT" and target.startswith(("/", "*")):
        return None
    url = urlsplit(f"//{target}" if method == "CONNECT" else target)
    return Endpoint(plain_host(url.hostname or ""), url.port or _PORTS.get(url.scheme, 0))


def _is_among(rules: tuple[Endpoint, ...], endpoint: Endpoint) -> bool:
    return any(rule.covers(endpoint.host, endpoint.port) for rule in rules)
