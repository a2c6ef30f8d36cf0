"""Verdicts and findings, and above all when "fits" must not be said."""

import sys

import pytest
from conftest import ROOT, GiB, MiB, kinds

import willfit
from willfit.cards import find_card

BYTES = 'def take(mib): return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")\n'


def example(name, *arguments, **options):
    return willfit.check([sys.executable, ROOT / "examples" / name, *arguments], **options)


def test_the_verdict_follows_the_range(check):
    result = check(BYTES + "take(3000)", save="job.willfit")
    low, high = result.need_range_bytes
    assert result.need_bytes == 3000 * MiB + find_card("T4").context_bytes
    assert 0.95 * result.need_bytes < low < result.need_bytes < high < 1.05 * result.need_bytes
    for memory, verdict, code in (
        (high, "fits", 0),
        (high - 1, "tight", 4),
        (low - 1, "does-not-fit", 1),
    ):
        result = check(BYTES + "take(3000)", memory=memory + GiB, in_use=GiB)
        assert (result.verdict, result.exit_code) == (verdict, code)
    assert (result.first_failure.where, result.first_failure.requested_bytes) == (
        "job.py:2",
        3000 * MiB,
    )


def test_floor():
    result = example("floor.py", gpu="GTX 1050 Ti")
    state = 4 * 20 * 4096 * 4097 * 4
    assert result.verdict == "does-not-fit"
    assert result.floor_bytes - result.overhead["context"] == pytest.approx(state, rel=1e-5)
    assert result.floor_bytes < result.need_bytes
    assert "No batch size can help" in result.findings[0].text
    assert (result.first_failure.step, result.first_failure.phase) == (0, "optimizer")


def test_a_smaller_batch_helps_when_there_is_no_floor_finding():
    large = example("train.py", "--steps=3", gpu="RTX 2060")
    small = example("train.py", "--steps=3", "--batch-size=4", gpu="RTX 2060")
    assert (large.verdict, small.verdict) == ("does-not-fit", "fits")
    assert "floor" not in kinds(large.findings)
    assert small.floor_bytes == pytest.approx(large.floor_bytes, rel=1e-4)


def test_the_peak_in_a_child_whose_parent_ignores_it():
    result = example("pipeline.py", gpu="RTX 2060")
    assert [stage.name for stage in result.stages] == ["match_frames.py", "train.py"]
    assert (result.peak.stage, result.peak.where) == ("match_frames.py", "match_frames.py:12")
    largest = result.peak.largest[0]
    assert (largest.shape, largest.dtype, largest.count) == ((36864, 36864), "float32", 2)
    assert "single-allocation" in kinds(result.findings)
    hard = example("pipeline.py", gpu="RTX 2060", hard=True)
    assert hard.verdict == result.verdict == "does-not-fit"
    assert hard.first_failure == result.first_failure
    assert [stage.status for stage in hard.stages] == ["failed", "finished"]


def test_fragmentation_and_its_remedy(check, monkeypatch):
    source = BYTES + "take(2000)\npin = take(20)\nlarger = take(2100)"
    result = check(source)
    assert result.overhead["fragmentation"] == 1980 * MiB
    assert (
        "expandable_segments" in result.findings[kinds(result.findings).index("fragmentation")].text
    )
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    mended = check(source)
    assert mended.overhead["fragmentation"] < 20 * MiB
    assert "fragmentation" not in kinds(mended.findings)


def test_a_memory_fraction_caps_the_job(check):
    result = check(BYTES + "torch.cuda.set_per_process_memory_fraction(0.25)\ntake(4000)")
    assert (result.verdict, result.need_bytes) == ("does-not-fit", 16000 * MiB)
    assert "memory-fraction" in kinds(result.findings)


def test_a_script_that_catches_out_of_memory(check):
    source = BYTES + "try:\n    take(20000)\nexcept torch.cuda.OutOfMemoryError:\n    take(100)"
    assert "catches-out-of-memory" in kinds(check(source).findings)
    hard = check(source, hard=True)
    assert (hard.verdict, kinds(hard.findings)[-1]) == ("tight", "recovered")
    swallowed = check(source.replace("take(100)", "pass"), hard=True)
    assert swallowed.verdict == "does-not-fit"


def test_memory_taken_past_the_allocator_counts(check):
    result = check(
        BYTES + "import ctypes\nkept = take(100)\npointer = ctypes.c_void_p()\n"
        "ctypes.CDLL(None).cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(15 << 30))"
    )
    assert (result.verdict, result.overhead["outside_allocator"]) == ("does-not-fit", 15 * GiB)


def test_stages_that_share_the_card_add_up(check, write):
    write("import torch\n" + BYTES + "take(9000)", "child.py")
    child = "import subprocess, sys\nsubprocess.run([sys.executable, 'child.py'])"
    together = check(BYTES + "kept = take(8000)\n" + child)
    assert together.verdict == "does-not-fit"
    assert together.need_bytes == 17000 * MiB + 2 * together.overhead["context"]
    in_turn = check(BYTES + "take(8000)\ntorch.cuda.empty_cache()\n" + child)
    assert in_turn.verdict == "fits"
    assert in_turn.need_bytes == 9000 * MiB + 2 * in_turn.overhead["context"]


ATTENTION = """
x = torch.empty(8, 16, 4096, 64, dtype=torch.bfloat16, device="cuda")
nn.functional.scaled_dot_product_attention(x, x, x)
"""


def test_a_run_is_carried_only_to_architectures_that_have_its_kernels(check):
    ampere = check(ATTENTION, gpu="RTX 3090", save="job.willfit")
    assert {"RTX 4090", "H200"} <= set(ampere.cards_that_fit)
    assert min(find_card(name).compute_capability for name in ampere.cards_that_fit) == (8, 0)
    assert willfit.report("job.willfit", gpu="L4").verdict == "fits"
    assert "RTX 2060" in ampere.cards_unverified
    assert willfit.report("job.willfit", gpu="RTX 3070").verdict == "fits"
    assert willfit.report("job.willfit", gpu="RTX 2060").verdict == "unknown"

    both = check(ATTENTION, gpu=["RTX 3090", "RTX 2060"])
    assert [card.verdict for card in both.cards] == ["fits", "does-not-fit"]
    assert (both.verdict, both.card.name) == ("does-not-fit", "RTX 2060")
    assert both.cards[1].need_bytes > 10 * both.cards[0].need_bytes
    assert "RTX 2060" not in both.cards_that_fit + both.cards_unverified


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("if torch.cuda.get_device_capability() > (9, 0): pass", "asks what kind of card"),
        ("import ctypes; ctypes.CDLL('libcuda.so.1').cuLaunchKernel(None)", "beyond PyTorch's"),
        (ATTENTION.replace("64", "256"), "its attention"),
    ],
    ids=["asks", "foreign", "attention"],
)
def test_a_job_that_may_go_by_the_architecture_is_not_carried(check, line, why):
    result = check(f"torch.zeros(1, device='cuda')\n{line}", gpu="RTX 3090")
    assert {find_card(name).compute_capability for name in result.cards_that_fit} == {(8, 6)}
    assert why in result.why_unverified


@pytest.mark.slow
def test_all_gpus_verifies_every_architecture(check):
    result = check(ATTENTION, gpu="RTX 3090", all_gpus=True)
    assert not result.cards_unverified
    assert {"RTX 3070", "RTX 4090", "H200", "RTX 5090"} <= set(result.cards_that_fit)
    assert not {"RTX 2060", "GTX 1080"} & set(result.cards_that_fit)


def test_a_card_that_the_wheel_lacks_still_gets_an_answer(write):
    write("import torch; torch.nn.LSTM(8, 8).cuda(); print(torch.cuda.get_arch_list())")
    for gpu, arch in ("GTX 1080", "sm_6"), ("RTX 5090", "sm_12"):
        result = willfit.check([sys.executable, "job.py"], gpu=gpu)
        assert result.verdict == "fits"
        built_for_it = arch in result.output.splitlines()[-1]
        assert ("unsupported-card" in kinds(result.assumptions)) != built_for_it
        assert (gpu in result.cards_that_fit) == built_for_it
        assert "K80" not in result.cards_that_fit + result.cards_unverified
