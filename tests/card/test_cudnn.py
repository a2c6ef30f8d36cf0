"""What cuDNN takes: optional scratch for convolutions, and required scratch for the rest."""

import csv
import re
from dataclasses import replace

import pytest
from conftest import ROOT, MiB, cli, kinds, needs_torch, one_line

import willfit
from willfit.analysis.measures.scratch_sizes import preferred_bytes
from willfit.formats.capture import CardUse, Convolution
from willfit.formats.capture.file import dump_capture, load_capture
from willfit.protocol.records.marks import Convolved

CONVOLUTION = """
layer = nn.Conv2d(64, 64, 3, padding=1, bias=False).cuda().half().requires_grad_(False)
x = torch.empty(32, 64, 256, 256, device="cuda", dtype=torch.half)
"""
IMAGES = 256 * MiB
AMPERE = "RTX 3090"

# Prints how far a function raises PyTorch's own counter: for a moment, and for good.
MEASURE = """
def measure(name, function):
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    result = function()
    after = torch.cuda.memory_allocated()
    print(f"measured {name} {torch.cuda.max_memory_allocated() - after} {after - before}")
    return result
"""


def measured(result):
    assert [stage.status for stage in result.stages] == ["finished"], result.output
    assert "unsupported-call" not in kinds(result.gaps)
    lines = re.findall(r"measured (\S+) (\d+) (-?\d+)", result.output)
    return {name: (int(passing), int(kept)) for name, passing, kept in lines}


def pool(result):
    return result.need_bytes - result.overhead["context"]


def near(size):
    return pytest.approx(size, rel=0.02)


def test_convolution_scratch_is_reserved_where_there_is_room_and_never_needed(check):
    source = CONVOLUTION + "layer(x)\nprint('counter', torch.cuda.max_memory_allocated())"
    roomy = check(source, gpu=AMPERE, save="job.willfit")
    assert f"counter {roomy.peak.allocated_bytes}" in roomy.output
    assert roomy.peak.allocated_bytes == near(2 * IMAGES)
    assert pool(roomy) == near(2 * IMAGES)
    assert roomy.optional_scratch_bytes == near(2 * IMAGES)
    assert roomy.peak.reserved_bytes == near(4 * IMAGES)
    assert IMAGES < roomy.need_range_bytes[1] - roomy.need_bytes < 1.2 * IMAGES
    assert "optional-scratch" in kinds(roomy.assumptions)
    assert "Scratch 512 MiB for cuDNN" in one_line(cli("report", "job.willfit").stdout)

    for hard in False, True:
        small = check(source, gpu=AMPERE, memory=roomy.need_range_bytes[1], hard=hard)
        assert (small.verdict, small.first_failure) == ("fits", None)
        assert small.peak.reserved_bytes == near(2 * IMAGES)


def test_layout_precision_and_pass_decide_the_scratch(check):
    check(
        """
        for layout in torch.contiguous_format, torch.channels_last:
            layer = nn.Conv2d(64, 128, 3, 2, 1).cuda().to(memory_format=layout)
            x = torch.empty(32, 64, 128, 128, device="cuda").to(memory_format=layout)
            layer(x.requires_grad_()).sum().backward()
        """,
        gpu=AMPERE,
        save="job.willfit",
    )
    with open("job.willfit", "rb") as file:
        (stage,) = load_capture(file, "job.willfit").runs[0].stages

    def scratch_mib(capability):
        return [preferred_bytes(each, capability, False) // MiB for each in stage.use.convolutions]

    assert scratch_mib((8, 6)) == [128, 192, 192, 0, 0, 0]
    assert scratch_mib((9, 0)) == [192, 192, 192, 0, 0, 0]
    assert scratch_mib((7, 5)) == [0] * 6


def test_the_formulas_give_the_workspaces_measured_on_real_cards():
    with open(ROOT / "benchmarks/accuracy/workspaces.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) > 5
    for row in rows:
        shapes = [tuple(map(int, row[name].split("x"))) for name in ("input", "weight", "input")]
        convolution = Convolution("output", int(row["element_bytes"]), False, *shapes, (1, 1))
        capability = tuple(map(int, row["compute_capability"].split(".")))
        size = preferred_bytes(convolution, capability, row["benchmark"] == "on")
        # A block can exceed its request by 1 MiB. Only the V100's figures are blocks.
        slack = MiB if row["gpu"] == "V100" else 512
        assert 0 <= int(row["bytes"]) - size <= slack, row


def test_a_benchmark_takes_scratch_for_its_trials_and_empties_the_cache(check):
    source = CONVOLUTION + (
        "torch.backends.cudnn.benchmark = True\n"
        "x = x.float()\n"
        "for _ in range(3):\n"
        "    layer.float()(x)"
    )
    result = check(source, gpu="T4")
    assert (result.verdict, pool(result)) == ("fits", near(4 * IMAGES))
    assert result.optional_scratch_bytes == near(9 * IMAGES)  # Winograd: 36 points for 16
    assert result.peak.reserved_bytes == near(14 * IMAGES)  # the trial comes before the emptying
    assert "cudnn-benchmark" in kinds(result.assumptions)
    assert "allocator-model" not in kinds(result.assumptions)
    small = check(source, gpu="T4", memory=result.need_bytes + 64 * MiB, hard=True)
    assert (small.complete, small.first_failure) == (True, None)


def test_a_job_that_its_scratch_fragments_is_not_said_to_fit(check):
    source = CONVOLUTION + (
        "y = layer(x)\n"
        "pin = torch.empty(20 << 20, dtype=torch.uint8, device='cuda')\n"
        "late = torch.empty(600 << 20, dtype=torch.uint8, device='cuda')"
    )
    result = check(source, gpu=AMPERE)
    assert pool(result) == near(2 * IMAGES + 620 * MiB)
    assert result.peak.reserved_bytes == near(4 * IMAGES + 600 * MiB)
    short = result.peak.reserved_bytes + result.overhead["context"] - 8 * MiB
    assert check(source, gpu=AMPERE, memory=short).verdict == "tight"


def test_a_capture_with_an_impossible_convolution_is_refused(tmp_path):
    with open(ROOT / "tests/data/format-1.json", "rb") as file:
        capture = load_capture(file, "saved")
    stage = capture.runs[0].stages[0]
    shapeless = Convolution("output", 4, False, (), (8, 8, 3, 3), (1, 8, 9, 9), (1, 1))
    for damage in {"marks": [(0, Convolved(1))]}, {"use": CardUse(convolutions=[shapeless])}:
        capture.runs[0].stages[0] = replace(stage, **damage)
        (tmp_path / "damaged").write_bytes(dump_capture(capture))
        with pytest.raises(willfit.UsageError, match=r"points nowhere|shapes are impossible"):
            willfit.report(tmp_path / "damaged")


def test_recurrent_layers_keep_what_real_ones_did(check):
    """The first two reserves were read on a P100: github.com/pytorch/pytorch/issues/2895."""
    sizes = measured(
        check(
            MEASURE
            + """
from torch.nn.utils.rnn import pack_padded_sequence
x = torch.empty(1000, 25, 123, device="cuda")
packed = pack_padded_sequence(x, [1000] * 5 + [375] * 20)
lstm, gru = nn.LSTM(123, 320, 4).cuda(), nn.GRU(123, 320, 4).cuda()
both_ways = nn.LSTM(123, 320, 4, bidirectional=True, dropout=0.1).cuda()
measure("lstm", lambda: lstm(x)[0])
measure("gru", lambda: gru(x)[0])
measure("packed", lambda: lstm(packed)[0].data).sum().backward()
measure("both-ways", lambda: both_ways(x)[0]).sum().backward()
with torch.no_grad():
    measure("inference", lambda: lstm.eval()(x)[0])
"""
        )
    )
    state = 25_000 * 320 * 4
    assert sizes["lstm"] == (near(4 * state), near(736_000_000 + state))
    assert sizes["gru"] == (near(3 * state), near(864_000_000 + state))
    assert sizes["packed"] == (near(2 * state), near(12 * state))
    assert sizes["both-ways"] == (near(8 * state), near((8 * 5 + 2 * 6 + 2) * state))
    assert sizes["inference"] == (near(7 * state), near(state))


def test_required_scratch_is_a_part_of_need_and_can_run_out(check):
    source = "nn.LSTM(256, 256, 2).cuda()(torch.empty(1000, 256, 256, device='cuda'))"
    state = 1000 * 256 * 256 * 4
    result = check(source)
    assert result.peak.parts["scratch"] == near(4 * state)
    assert pool(result) == near((4 + 11 + 2) * state)
    low, high = result.need_range_bytes
    assert 4 * state < result.need_bytes - low < 4.5 * state
    assert 11 * state < high - result.need_bytes < 11.5 * state
    assert {"scratch", "recurrent"} <= set(kinds(result.assumptions))
    assert check(source, memory=result.need_bytes - state, hard=True).verdict == "does-not-fit"


@needs_torch("2.5")  # before, cuDNN is not given lengths that are on the card
def test_ctc_loss_and_batch_norm(check):
    result = check(
        MEASURE
        + """
scores = torch.empty(1000, 64, 100, device="cuda", requires_grad=True)
labels = torch.ones(64 * 50, dtype=torch.int32)
on_host = labels, [1000] * 64, [50] * 64
on_card = [torch.as_tensor(each, dtype=torch.int32).cuda() for each in on_host]
for name, given in ("host", on_host), ("card", on_card):
    loss = measure(name, lambda: nn.functional.ctc_loss(scores, *given, reduction="none"))
    assert "Cudnn" in loss.grad_fn.name(), loss.grad_fn
    loss.sum().backward()
for name, layout in ("first", torch.contiguous_format), ("last", torch.channels_last):
    norm = nn.BatchNorm2d(64).cuda()
    x = torch.empty(64, 64, 64, 64, device="cuda").to(memory_format=layout)
    y = measure(name, lambda: norm(x))
    assert "Cudnn" in y.grad_fn.name(), y.grad_fn
    y.sum().backward()
    norm.eval()(x)
"""
    )
    sizes, frames = measured(result), 1000 * 64 * 4
    assert sizes["host"] == (near(frames * (100 + 2 * 101)), near(frames * 100))
    # With the lengths on the card, cuDNN is told only that no label is longer than 255.
    assert sizes["card"] == (near(frames * (100 + 2 * 511)), near(frames * 100))
    for name in "first", "last":
        assert sizes[name] == (pytest.approx(0, abs=MiB), near(64 * MiB))


@pytest.mark.parametrize(
    ("gpu", "workspaces"),
    [("H100", (136_315_136, 134_742_272)), (AMPERE, (270_532_736, 201_851_008))],
)
@needs_torch("2.9")  # for shared keys
def test_attention_takes_the_workspace_that_cudnn_plans(check, gpu, workspaces):
    """The figures are cuDNN 9.24's own, from plans built for these cards without one."""
    sizes = measured(
        check(
            MEASURE
            + """
from torch.nn.attention import SDPBackend, sdpa_kernel
options = dict(dtype=torch.bfloat16, device="cuda", requires_grad=True)
for name, batch, heads, shared, *rest in (
    ("plain", 8, 16, 16, 4096, 64), ("grouped", 2, 32, 8, 2048, 128)
):
    inputs = [torch.empty(batch, count, *rest, **options) for count in (heads, shared, shared)]
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        attend = nn.functional.scaled_dot_product_attention
        out = measure("forward", lambda: attend(*inputs, is_causal=True, enable_gqa=True))
    gradient = torch.empty_like(out)
    measure(name, lambda: out.backward(gradient, retain_graph=True))
""",
            gpu=gpu,
        )
    )
    assert sizes["forward"][0] < MiB
    assert (sizes["plain"][0], sizes["grouped"][0]) == pytest.approx(workspaces, abs=1024)
