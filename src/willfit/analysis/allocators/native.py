"""The replay in `c/`. Where it is not built, as on macOS, playing.py gives the same outcomes."""

import ctypes
import math
from functools import cache
from pathlib import Path

import numpy

from willfit.analysis.allocators.playing import Outcome
from willfit.analysis.allocators.requests import LARGEST_SIZE, Requests, Table
from willfit.formats.capture import AllocatorSettings

_LIBRARY = Path(__file__).with_name("libreplay.so")
_CACHING, _EXPANDABLE, _DRIVER_POOL, _BFC = range(4)
_ENDLESS = 1 << 62


@cache
def _library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL(str(_LIBRARY))
    except OSError:
        return None
    library.willfit_replay.restype = ctypes.c_int64
    library.willfit_replay.argtypes = [ctypes.c_void_p] * 4
    return library


def play_natively(
    settings: AllocatorSettings, limit: float, capacity: int, requests: Requests, scratch: Table
) -> Outcome | None:
    """None without the library, or if a sum might not fit in its 64 bits."""
    library, bfc = _library(), settings.bfc
    sizes = settings.max_split_bytes, settings.segment_bytes, settings.rounding_bytes
    if not library or max(requests.total_bytes, *map(abs, sizes)) > LARGEST_SIZE:
        return None
    kind = _DRIVER_POOL if settings.driver_pool else _EXPANDABLE * settings.expandable
    rules = [
        _BFC if bfc else kind,
        math.floor(max(-1, min(limit, _ENDLESS))),
        min(capacity + capacity // 8, 4 * LARGEST_SIZE),
        settings.max_split_bytes if settings.max_split_bytes > 0 else _ENDLESS,
        settings.segment_bytes,
        settings.rounding_bytes,
        bool(bfc and bfc.grows),
        bool(bfc and bfc.framework == "tensorflow"),
        *(len(requests.table), requests.name_count, len(requests.streams)),
        *(len(scratch), scratch[:, 1].max(initial=0) + 1),
    ]
    arguments = [
        numpy.ascontiguousarray(each, numpy.int64) for each in (rules, requests.table, scratch, [0])
    ]
    failed_at = library.willfit_replay(*(each.ctypes.data for each in arguments))
    return Outcome(int(arguments[-1][0]), None if failed_at < 0 else failed_at)
