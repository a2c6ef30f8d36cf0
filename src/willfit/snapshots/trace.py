"""One device's history, taken from a snapshot's loose dicts with every field checked."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from willfit.formats.capture import AllocatorSettings

MOST_ENTRIES = 6_000_000  # an allocation takes three
_LARGEST_SIZE = 1 << 62
_FOLLOWED = {"alloc", "free_completed", "free", "oom", "segment_alloc", "segment_free"}
_GROWS = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}


class Entry(NamedTuple):
    action: str  # "alloc", "free", "oom", "segment_alloc" or "segment_free"
    address: int
    requested: int
    stream: int
    frames: Any  # unchecked; None if it was made before the recording began
    block: int = 0  # its size, where the snapshot has it


class RefusedRequest(NamedTuple):
    reserved_bytes: int
    free_bytes: int


@dataclass
class Trace:
    settings: AllocatorSettings
    entries: list[Entry] = field(default_factory=list)
    segment_ends: list[int] = field(default_factory=list)  # after the last entry
    peak_reserved: int = 0
    refusal: RefusedRequest | None = None  # the last


def listed(holder: Any, key: str) -> list[dict[str, Any]]:
    items = holder.get(key, [])
    if type(items) is not list or not all(type(item) is dict for item in items):
        raise ValueError(f"`{key}` is not a list of records")
    return items


def _number(record: dict[str, Any], key: str, default: int | None = None) -> int:
    value = record.get(key, default)
    if type(value) is not int or not 0 <= value < 1 << 64:
        raise ValueError(f"a record's `{key}` is missing or wrong")
    return value


def _size(record: dict[str, Any], key: str = "size", default: int | None = None) -> int:
    return min(max(1, _number(record, key, default)), _LARGEST_SIZE)


def read_trace(snapshot: Any) -> Trace:
    """Of the device that ran out of memory, or else of the one that holds most."""
    if type(snapshot) is list:  # torch.cuda.memory_snapshot()
        snapshot = {"segments": snapshot}
    if type(snapshot) is not dict or "segments" not in snapshot:
        raise ValueError("it has no `segments`")
    segments, traces = listed(snapshot, "segments"), snapshot.get("device_traces", [])
    if type(traces) is not list:
        raise ValueError("`device_traces` is not a list")
    # A pickle can name one long list many times over.
    lists = [*traces, *(segment.get("blocks") for segment in segments)]
    if sum(len(each) for each in lists if type(each) is list) > MOST_ENTRIES:
        raise ValueError(f"it has over {MOST_ENTRIES:,} entries; record with a lower max_entries")
    histories = {device: listed({"trace": trace}, "trace") for device, trace in enumerate(traces)}
    held = Counter[int]()
    for segment in segments:
        held[_number(segment, "device", 0)] += _size(segment, "total_size")

    def weight(device: int) -> tuple[bool, int, int]:
        history = histories.get(device, [])
        return any(entry.get("action") == "oom" for entry in history), held[device], len(history)

    device = max(sorted({*held, *histories}), key=weight, default=0)
    trace = Trace(_settings(snapshot.get("allocator_settings")))
    _add_history(trace, histories.get(device, []), held[device])
    _add_older_blocks(trace, [each for each in segments if each.get("device", 0) == device])
    return trace


def _settings(given: Any) -> AllocatorSettings:
    given = given if type(given) is dict else {}
    split = given.get("max_split_size")
    return AllocatorSettings(
        expandable=given.get("expandable_segments") is True,
        max_split_bytes=split if type(split) is int and 0 < split < _LARGEST_SIZE else -1,
    )


def _add_history(trace: Trace, history: list[dict[str, Any]], reserved_at_end: int) -> None:
    grown = most = 0
    for record in history:
        action = record.get("action")
        if type(action) is not str:
            raise ValueError("a record's `action` is missing or wrong")
        if action in _GROWS:
            grown += _GROWS[action] * _size(record)
            most = max(most, grown)
        if action in _FOLLOWED:
            address = 0 if action == "oom" else _number(record, "addr")
            stream, name = _number(record, "stream", 0), action.removesuffix("_completed")
            trace.entries.append(Entry(name, address, _size(record), stream, record.get("frames")))
            if action == "oom":
                trace.refusal = RefusedRequest(grown, _size(record, "device_free", 0))
    # Only the newest entries are kept, so the start is found by counting back from the end.
    at_start = max(0, reserved_at_end - grown)
    trace.peak_reserved = at_start + most
    if trace.refusal:
        reserved = max(0, at_start + trace.refusal.reserved_bytes)
        trace.refusal = trace.refusal._replace(reserved_bytes=reserved)


def _add_older_blocks(trace: Trace, segments: list[dict[str, Any]]) -> None:
    """Those made before the history begins: it frees them, or they are still there at its end."""
    older: dict[int, Entry] = {}
    touched: set[int] = set()
    for entry in trace.entries:
        if entry.action == "free" and entry.address not in touched:
            older[entry.address] = entry._replace(action="alloc", frames=None)
        if entry.action in ("alloc", "free"):
            touched.add(entry.address)
    for segment in segments:
        address, stream = _number(segment, "address"), _number(segment, "stream", 0)
        trace.segment_ends.append(address + _size(segment, "total_size"))
        for block in listed(segment, "blocks"):
            address, size = _number(block, "address", address), _size(block)
            if block.get("state") != "inactive" and address not in touched:
                requested = min(size, _size(block, "requested_size", size))
                frames = block.get("frames") or None
                older[address] = Entry("alloc", address, requested, stream, frames, size)
            address += size
    trace.entries[:0] = older.values()
