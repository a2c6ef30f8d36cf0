"""The model of the allocator, against the real one and against brute force."""

import math
import random
import subprocess
import sys

import pytest
from conftest import ROOT, MiB, kinds, needs_torch
from hypothesis import given
from hypothesis import strategies as st

import willfit
from willfit.analysis.allocators import model_of
from willfit.analysis.allocators.native import play_natively
from willfit.analysis.allocators.playing import play
from willfit.analysis.allocators.replay import Replay
from willfit.analysis.allocators.requests import ScratchUse, requests_of
from willfit.formats.capture import EMPTY_CACHE, AllocatorSettings, BfcPool, PrivateBlock, Stage
from willfit.formats.journal import allocator_config
from willfit.protocol.records.marks import PoolEnded

RANDOM_JOB = [sys.executable, ROOT / "tests/jobs/random_requests.py"]
# Every setting that leaves the card's memory as it is, bar those of ROCm.
HARMLESS = (
    "backend:native,release_lock_on_cudamalloc:True,graph_capture_record_stream_reuse:True,"
    "pinned_use_cuda_host_register:True,pinned_num_register_threads:2,pinned_free_catch_all:True,"
    "pinned_use_background_threads:True,pinned_reserve_segment_size_mb:2,"
    "pinned_max_round_threshold_mb:8,pinned_max_cached_size_mb:16,"
    "garbage_collection_threshold:0.2,throw_on_cudamalloc_oom:False"
)
SETTINGS = ["", "expandable_segments:True", "max_split_size_mb:64", "roundup_power2_divisions:4"]
SETTINGS += [
    pytest.param(settings, marks=[pytest.mark.slow, needs_torch("2.14")])
    for settings in (
        "max_split_size_mb:32,expandable_segments:True",
        "large_segment_size_mb:48",
        "large_segment_size_mb:13",
        "large_segment_size_mb:64,expandable_segments:True",
        "max_split_size_mb:32,max_non_split_rounding_mb:128",
        "max_split_size_mb:64,large_segment_size_mb:64",
        "roundup_power2_divisions:[4:2, 32:8, >:1]",
        "per_process_memory_fraction:0.5",
        HARMLESS,
    )
]
TAKE = "def take(mib): return torch.empty(mib << 20, dtype=torch.uint8, device='cuda')\n"


@pytest.mark.parametrize("settings", SETTINGS)
def test_need_is_exact_for_the_real_allocator(settings, monkeypatch):
    if settings:
        monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", settings)
    command = [*RANDOM_JOB, str(SETTINGS.index(settings) if settings in SETTINGS else 4)]
    roomy = willfit.check(command, gpu="T4")
    assert "allocator-model" not in kinds(roomy.assumptions)
    assert roomy.peak.allocated_bytes + roomy.overhead["fragmentation"] < roomy.peak.reserved_bytes

    at_need = willfit.check(command, gpu="T4", memory=roomy.need_bytes, hard=True)
    assert (at_need.complete, at_need.verdict) == (True, "tight")
    assert at_need.need_bytes == roomy.need_bytes

    below = roomy.need_bytes - 2  # a fraction's cap is rounded to the nearest byte
    real = willfit.check(command, gpu="T4", memory=below, hard=True)
    assert real.verdict == "does-not-fit"
    assert real.first_failure == willfit.check(command, gpu="T4", memory=below).first_failure


def test_an_allocator_that_the_model_does_not_follow_gets_the_safe_figure(check):
    result = check(
        """
        def take(mib): return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")
        take(30)
        torch.cuda.memory._set_allocator_settings("max_split_size_mb:32")
        take(900); take(100)
        """
    )
    assert "allocator-model" in kinds(result.assumptions)
    assert result.need_bytes == 1030 * MiB + result.overhead["context"]


@pytest.mark.parametrize(
    "settings",
    [
        # It wanders through ten times the card's size, and so into further segments.
        "max_split_size_mb:128,expandable_segments:True",
        *(
            pytest.param(settings, marks=[pytest.mark.slow, needs_torch("2.14")])
            for settings in (
                "large_segment_size_mb:128",
                "max_split_size_mb:128,max_non_split_rounding_mb:256",
            )
        ),
    ],
)
def test_need_is_exact_for_a_few_large_blocks(check, settings, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", settings)
    source = """
        import random
        random.seed(1); live = []
        for _ in range(400):
            size = random.choice([3, 7, 30, 90, 150, 200, 260]) * 2**20 + random.randrange(2**22)
            live.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
            if len(live) > 12: live.pop(random.randrange(len(live)))
    """
    result = check(source)
    assert (result.verdict, kinds(result.assumptions)) == ("fits", ["context"])
    at_need = check(source, memory=result.need_bytes, hard=True)
    assert (at_need.complete, kinds(at_need.assumptions)) == (True, ["context"])
    assert check(source, memory=result.need_bytes - 1, hard=True).verdict == "does-not-fit"


@pytest.mark.slow
@needs_torch("2.14")
def test_the_model_follows_settings_together_and_those_that_outlast_a_new_config(
    check, monkeypatch
):
    monkeypatch.setenv("PYTORCH_ALLOC_CONF", "large_segment_size_mb:48")
    source = f"""
        import runpy, sys
        torch._C._accelerator_setAllocatorSettings(
            "max_split_size_mb:64, max_non_split_rounding_mb:96, expandable_segments:True"
        )
        sys.argv[1:] = ["5"]
        runpy.run_path({str(RANDOM_JOB[1])!r})
    """
    result = check(source)
    assert "allocator-model" not in kinds(result.assumptions)
    assert check(source, memory=result.need_bytes, hard=True).complete
    assert check(source, memory=result.need_bytes - 1, hard=True).verdict == "does-not-fit"


@pytest.mark.slow
@needs_torch("2.14")
@pytest.mark.parametrize("is_late", [False, True])
def test_an_allocator_that_refuses_before_it_empties_its_cache_needs_all_it_reserved(
    check, is_late
):
    setting = "torch._C._accelerator_setAllocatorSettings('throw_on_cudamalloc_oom:True')\n"
    source = TAKE + (f"take(500); {setting}" if is_late else f"{setting}take(500); ") + "take(700)"
    result = check(source, memory="1100MB")
    assert (result.verdict, result.need_bytes) == ("tight", 1200 * MiB + result.overhead["context"])
    assert "throw_on_cudamalloc_oom" in result.assumptions[0].text
    assert check(source, memory="1100MB", hard=True).verdict == "does-not-fit"
    assert check(source, memory=result.need_bytes, hard=True).complete


@pytest.mark.slow
@needs_torch("2.14")
@pytest.mark.parametrize(
    "settings",
    [
        "garbage_collection_threshold:0.6,per_process_memory_fraction:0.8",
        "throw_on_cudamalloc_oom:True,per_process_memory_fraction:0.8",
        "throw_on_cudamalloc_oom:True",
    ],
)
def test_the_range_holds_for_settings_that_the_model_does_not_follow(settings, monkeypatch):
    monkeypatch.setenv("PYTORCH_ALLOC_CONF", settings)
    command = [*RANDOM_JOB, "6"]
    roomy = willfit.check(command, gpu="T4")
    assert settings.partition(":")[0] in roomy.assumptions[0].text
    low, high = roomy.need_range_bytes
    assert willfit.check(command, gpu="T4", memory=high, hard=True).verdict == "fits"
    assert willfit.check(command, gpu="T4", memory=low - 1, hard=True).verdict == "does-not-fit"


def test_a_setting_that_willfit_does_not_know_withholds_the_verdict(check, monkeypatch):
    known = allocator_config.KNOWN_KEYS - {"release_lock_on_cudamalloc"}
    monkeypatch.setattr(allocator_config, "KNOWN_KEYS", known)
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "release_lock_on_cudamalloc:True")
    result = check(TAKE + "take(30)")
    assert (result.verdict, kinds(result.gaps)) == ("unknown", ["allocator-setting"])
    assert "release_lock_on_cudamalloc" in result.gaps[0].text
    assert check(TAKE + "take(30)", hard=True).verdict == "fits"


@needs_torch("2.14")
def test_every_setting_that_pytorch_parses_is_known_and_tried():
    command = [sys.executable, ROOT / "tests/jobs/allocator_keys.py"]
    keys = set(subprocess.check_output(command, text=True).split())
    assert keys == allocator_config.KNOWN_KEYS
    tried = " ".join(each if isinstance(each, str) else each.values[0] for each in SETTINGS)
    assert [key for key in keys if f"{key}:" not in tried and "hip" not in key] == []


def random_stage(seed, steps, settings):
    """Like steps, with tensors that outlive them, and one late odd step."""
    stage, live = Stage("job", allocator=settings, steps=[]), []
    rows = stage.allocations
    for step in range(steps):
        stage.steps.append((len(stage.events), step))
        chance = random.Random(seed + (step == steps - 2))
        earlier, live = live, []
        for index in range(12):
            rows.requested.append(int(2 ** chance.uniform(8, 26)))
            rows.block.append(rows.requested[-1])
            rows.stream.append(chance.random() < 0.1)
            stage.events.append(len(rows.block))
            live.append(len(rows.block))
            if chance.random() < 0.5:
                stage.events.append(-live.pop(chance.randrange(len(live))))
            if chance.random() < 0.03:
                stage.events.append(EMPTY_CACHE)
            if index == 5:
                stage.events += [-row for row in earlier]
    return stage


@given(
    seed=st.integers(0, 10**6),
    steps=st.integers(1, 16),
    settings=st.sampled_from(
        [AllocatorSettings(), AllocatorSettings(True), AllocatorSettings(max_split_bytes=24 * MiB)]
    ),
)
def test_the_search_finds_what_trying_every_limit_finds(seed, steps, settings):
    replay = Replay(random_stage(seed, steps, settings))
    limit = replay.under(math.inf).peak_reserved
    while replay.under(limit - 2 * MiB).failed_at is None:
        limit -= 2 * MiB
    assert replay.least_safe_limit == limit
    assert replay.under(limit).peak_reserved <= limit


@pytest.mark.parametrize(
    "settings",
    [
        AllocatorSettings(),
        AllocatorSettings(expandable=True),
        AllocatorSettings(max_split_bytes=24 * MiB),
        AllocatorSettings(expandable=True, max_split_bytes=24 * MiB, segment_bytes=12 * MiB),
        AllocatorSettings(driver_pool=True),
        AllocatorSettings(bfc=BfcPool("tensorflow", True, 0.0, 0)),
        AllocatorSettings(bfc=BfcPool("jax", False, 0.0, 0)),
    ],
)
def test_the_replay_in_c_does_what_the_model_does(settings):
    for seed in range(60):
        chance, stage = random.Random(seed), random_stage(seed, 12, settings)
        if seed % 3 == 0 and not settings.bfc:
            stage.use.private = [PrivateBlock(row, 1, row, 4 * MiB, row > 20) for row in (3, 30)]
            stage.marks = [(90, PoolEnded(1))]
        requests, _ = requests_of(stage)
        sizes = [0, 3 * MiB, 30 * MiB]
        scratch = Replay(stage).scratch_table(
            ScratchUse(position, position % 3, 0, chance.choice(sizes), chance.choice(sizes))
            for position in chance.sample(range(len(stage.events)), 10 * (seed % 2))
        )
        for limit in math.inf, *(chance.uniform(1, 2.5) * requests.most_live for _ in range(4)):
            capacity = int(min(limit, 1 << 64))
            expected = play(model_of(settings).start(limit, capacity), requests.table, scratch)
            assert play_natively(settings, limit, capacity, requests, scratch) == expected
