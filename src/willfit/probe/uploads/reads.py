"""Which HTTP requests only read. The launcher judges those of native clients by this too."""

from __future__ import annotations

import re
from typing import Iterable

_READING_METHODS = ("GET", "HEAD", "OPTIONS")
# With these, a GET becomes another method, or the start of another protocol.
OVERRIDING_HEADERS = ("upgrade", "x-http-method", "x-http-method-override", "x-method-override")

# HTTP says that a GET changes nothing, but notifiers, webhooks and old services ignore that.
_VERBS = (
    "send|notify|publish|trigger|ping|push|post|put|submit|set|add|create|update|edit|delete|remove"
    "|start|stop|restart|reload|shutdown|terminate|kill|cancel|build|deploy"
)
_VERB = rf"(?i:{_VERBS})(?:[A-Z_-][\w-]*)?"
_HEARTBEAT = r"/api/push/|/ping/|^/[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?:/\w+)?$"
_ACTING_PATH = re.compile(rf"[/.]{_VERB}/?$|/trigger/|{_HEARTBEAT}")
_ACTING_QUERY = re.compile(
    rf"(?:^|&)(?:(?i:action|cmd|command|op|_?method)={_VERB}(?:&|$)|(?:text|message|msg|desp)=)"
)
# The rest of these paths is the name of a repository or of a file, which may be any word.
_NAMED_BY_USERS = re.compile(
    r"/api/(?:models|datasets|spaces|buckets|kernels)/|/resolve/|/storage/v1/b/"
)
_SIGNED_FOR_A_STORE = re.compile(
    r"(?i)\bx-(?:amz-content-sha256|ms-version|(?:amz|goog)-signature)"
)
_HUB_LISTING = re.compile(
    r"/api/(?:models|datasets|spaces|buckets|kernels)/[^/]+(?:/[^/]+)?/paths-info(?:/[^/]+)?$"
)

# OAuth's grants that use nothing up. A refresh token is left out: many services replace it when it
# is used, and the new one would be lost with the upper layer.
_GRANTS = (
    "client_credentials",
    "password",
    "urn:ietf:params:oauth:grant-type:jwt-bearer",
    "urn:ietf:params:oauth:grant-type:token-exchange",
)
_KEEP_REFRESH_TOKENS = ("oauth2.googleapis.com", "accounts.google.com", "login.microsoftonline.com")
_AWS_TOKENS = re.compile(r"sts(?:\.[\w-]+)?\.amazonaws\.com")
_LONGEST_LOGIN = 1 << 16


def _split(url: str) -> tuple[str, str]:
    path, _, query = url.partition("#")[0].partition("?")
    if not path.startswith("/"):
        path = "/" + path.split("://", 1)[-1].partition("/")[2]
    return path, query


def is_read(method: str, url: str, headers: Iterable[str] = ()) -> bool:
    """`url` may begin at its path, and `headers` are their names."""
    (path, query), names = _split(url), [name.strip().lower() for name in headers]
    if any(name in OVERRIDING_HEADERS for name in names) or "/xet-write-token" in path:
        return False
    if method not in _READING_METHODS:
        return method == "POST" and bool(_HUB_LISTING.search(path))
    if _NAMED_BY_USERS.search(path) or any(map(_SIGNED_FOR_A_STORE.search, [query, *names])):
        return True
    return not _ACTING_PATH.search(path) and not _ACTING_QUERY.search(query)


def is_login(method: str, host: str, url: str, headers: Iterable[str], body: object) -> bool:
    """A request for a short-lived token, without which cloud storage cannot be read."""
    path = _split(url)[0]
    if method == "PUT":  # to a cloud machine's own metadata service
        names = [name.lower() for name in headers]
        return path == "/latest/api/token" and "x-aws-ec2-metadata-token-ttl-seconds" in names
    if method != "POST" or not isinstance(body, (bytes, str)) or len(body) > _LONGEST_LOGIN:
        return False
    from urllib.parse import parse_qsl

    form = dict(parse_qsl(body.decode("latin-1") if isinstance(body, bytes) else body))
    if _AWS_TOKENS.fullmatch(host):
        return form.get("Action", "").startswith(("AssumeRole", "GetCallerIdentity"))
    grants = _GRANTS + ("refresh_token",) * (host in _KEEP_REFRESH_TOKENS)
    return path.endswith("/token") and form.get("grant_type") in grants
