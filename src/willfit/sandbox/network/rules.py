"""The hosts that the user has allowed, as --allow-host and --allow-read name them."""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from willfit.errors import UsageError

EVERY_HOST = "*"
_NAME = re.compile(r"[\w-]+(\.[\w-]+)*\.?")


@dataclass(frozen=True)
class Endpoint:
    """A host, a Unix socket's path, or "@" and an abstract socket's name."""

    host: str
    port: int = 0  # any, or none

    def __str__(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def covers(self, host: str, port: int) -> bool:
        return self.host in (host, EVERY_HOST) and self.port in (0, port)

    def flag(self, name: str) -> str:
        return f"{name} {shlex.quote(str(self))}"


def parse_endpoint(text: str, flag: str) -> Endpoint:
    if text == EVERY_HOST or (text.startswith("@") and len(text) > 1):
        return Endpoint(text)
    with suppress(ValueError):
        if text.startswith(("/", "./", "../", "~")) and not text.startswith("//"):
            return Endpoint(os.path.realpath(os.path.expanduser(text)))
        if address := plain_address(text):
            return Endpoint(address)
        url = urlsplit(text if "//" in text else f"//{text}")
        host = url.hostname or ""
        if (plain_address(host) or _NAME.fullmatch(host)) and url.port != 0:
            return Endpoint(plain_host(host), url.port or 0)
    shown = re.sub(r"(?<=//).*@|^.*@", "", text)  # a database's URL may hold its password
    raise UsageError(
        f"{flag} takes a name such as localhost or example.org, with a port if you like, or the "
        f"path of a Unix socket, not {shown!r}."
    )


def protocol_of(first_byte: bytes) -> str:
    """Of those whose reads --allow-read can tell from their writes, by how a client begins."""
    return (
        "http" if first_byte.isupper() else {b"\0": "postgres", b"*": "redis"}.get(first_byte, "")
    )


def plain_address(text: str) -> str:
    """One spelling for each address, and nothing for a name."""
    try:
        address = ip_address(text.partition("%")[0])
    except ValueError:
        return ""
    return str(getattr(address, "ipv4_mapped", None) or address)


def plain_host(text: str) -> str:
    return plain_address(text.strip("[]")) or text.lower().rstrip(".")
