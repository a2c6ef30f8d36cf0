"""Redis, by a list of the commands that only read."""

import re

from willfit.sandbox.network.link import (
    LARGEST_REQUEST,
    End,
    StoreLink,
    UnknownProtocolError,
    both_ways,
)

_READS = frozenset(
    b"""
    auth hello ping echo quit select readonly info time dbsize command multi exec discard
    watch unwatch exists type keys scan randomkey ttl pttl expiretime pexpiretime dump sort_ro
    get mget getrange substr strlen lcs getbit bitcount bitpos bitfield_ro
    hget hmget hgetall hkeys hvals hlen hexists hstrlen hscan hrandfield
    lindex llen lrange lpos
    smembers sismember smismember scard srandmember sscan sdiff sinter sintercard sunion
    zrange zrangebyscore zrangebylex zrevrange zrevrangebyscore zrevrangebylex zscore zmscore zcard
    zcount zlexcount zrank zrevrank zscan zrandmember zdiff zinter zintercard zunion
    xrange xrevrange xlen xread xinfo geopos geodist geohash geosearch
    json.get json.mget json.type ts.get ts.mget ts.range ts.mrange ft.search ft.info
    """.split()
)
# These change at most the connection that asks.
_READS_OF_TWO_WORDS = {
    b"client": (b"setinfo", b"setname", b"getname", b"id", b"info", b"maint_notifications"),
    b"cluster": (b"slots", b"shards", b"nodes", b"info"),
    b"memory": (b"usage",),
}
# No such command exists, so the server itself answers with an error, in its right turn.
_REFUSED = [b"willfit refused this command, which is not known to be a read; see --allow-host"]


def is_read(words: list[bytes]) -> bool:
    first, second = (word.lower() for word in [*words, b"", b""][:2])
    return first in _READS or second in _READS_OF_TWO_WORDS.get(first, ())


async def relay(link: StoreLink) -> None:
    job, store = await link.open(link.job_socket), await link.open(link.store_socket)
    await both_ways(_requests(link, job, store), store.copy_to(job), store)


async def _requests(link: StoreLink, job: End, store: End) -> None:
    while True:
        words = []
        for _ in range(await _count(job, b"*")):
            words.append((await job.reader.readexactly(await _count(job, b"$") + 2))[:-2])
        if words and not is_read(words):
            name = re.sub(r"[^\w.]", "", words[0][:20].decode("ascii", "ignore")).upper()
            link.refuse(f"Redis {name} at")
            words = _REFUSED
        parts = b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in words)
        await store.send(b"*%d\r\n" % len(words) + parts)


async def _count(job: End, mark: bytes) -> int:
    line = await job.reader.readuntil(b"\r\n")
    if not line.startswith(mark) or not 0 <= int(line[1:]) <= LARGEST_REQUEST:
        raise UnknownProtocolError
    return int(line[1:])
