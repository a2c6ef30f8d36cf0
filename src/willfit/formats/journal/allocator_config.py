"""Reads PyTorch's allocator config (c10/core/AllocatorConfig.h) into the model's settings."""

import re
from dataclasses import replace
from typing import Any

from willfit.formats.capture import LARGE_SEGMENT, AllocatorSettings

EARLY_REFUSAL = "throw_on_cudamalloc_oom"
CHANGED = "settings that change during the job"

# Any other may change what the allocator holds under a limit, which a roomy run would not show.
KNOWN_KEYS = {
    *("backend", "expandable_segments", "garbage_collection_threshold", "large_segment_size_mb"),
    *("max_non_split_rounding_mb", "max_split_size_mb", "per_process_memory_fraction"),
    *("roundup_power2_divisions", EARLY_REFUSAL),
    # This acts within a graph's private pool, which is replayed as it was seen.
    "graph_capture_record_stream_reuse",
    # These concern locks and the host's memory.
    *("release_lock_on_cudamalloc", "release_lock_on_hipmalloc", "pinned_free_catch_all"),
    *("pinned_max_cached_size_mb", "pinned_max_round_threshold_mb", "pinned_num_register_threads"),
    *("pinned_reserve_segment_size_mb", "pinned_use_background_threads"),
    *("pinned_use_cuda_host_register", "pinned_use_hip_host_register"),
}
_PAIR = re.compile(r"([^,:\[\]]+):(\[[^\]]*\]|[^,]*)")


def first_settings(before: AllocatorSettings, shown: dict[str, Any]) -> AllocatorSettings:
    """`shown` is what a snapshot says. It lacks some settings, so the texts are read as well."""
    texts = [*shown.get("earlier", ()), shown.get("PYTORCH_CUDA_ALLOC_CONF", "")]
    configs = [dict(_PAIR.findall("".join(text.split()))) for text in texts]
    # A new config resets most settings, but not the segments' size or the early refusal.
    lasting = {key: value for config in configs for key, value in config.items()}
    segment = _mebibytes(lasting.get("large_segment_size_mb", "")) or LARGE_SEGMENT
    divisions = tuple(shown.get("roundup_power2_divisions", {}).values())
    return replace(
        before,
        expandable=bool(shown.get("expandable_segments")),
        max_split_bytes=shown.get("max_split_size", -1),
        divisions=divisions if any(divisions) else (),
        empties_for_pools=shown.get("empties_for_pools", False),
        segment_bytes=segment,
        rounding_bytes=_mebibytes(configs[-1].get("max_non_split_rounding_mb", "")) or segment,
        collects_above=shown.get("garbage_collection_threshold", 0.0),
        unfollowed=(EARLY_REFUSAL,) * (lasting.get(EARLY_REFUSAL) == "True"),
        unknown=tuple(sorted(lasting.keys() - KNOWN_KEYS)),
    )


def changed_settings(first: AllocatorSettings, shown: dict[str, Any]) -> AllocatorSettings:
    """The model has one set of settings for a whole stage, so it cannot follow a change."""
    now = first_settings(first, shown)
    if now == first:
        return first
    thresholds = filter(None, (first.collects_above, now.collects_above))
    return replace(
        first,
        collects_above=min(thresholds, default=0.0),
        unfollowed=tuple(dict.fromkeys([*first.unfollowed, *now.unfollowed, CHANGED])),
        unknown=now.unknown,
    )


def _mebibytes(text: str) -> int:
    """PyTorch reads the leading digits and ignores the rest."""
    digits = re.match(r"\+?[0-9]+", text)
    return min(int(digits[0]), 1 << 40) << 20 if digits else 0
