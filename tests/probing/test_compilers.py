"""Kernels that are not compiled and graphs that are kept must change nothing on the card."""

from pathlib import Path

import pytest
from conftest import MiB, kinds, needs_torch

KERNELS = """
    import os, triton, triton.language as tl
    os.environ["TRITON_CACHE_DIR"] = "own-cache"

    @triton.jit
    def multiply(x, SIDE: tl.constexpr):
        at = tl.arange(0, SIDE)[:, None] * 16 + tl.arange(0, 16)[None, :]
        block = tl.load(x + at)
        tl.store(x + at, tl.dot(block, tl.dot(tl.trans(block), block).to(tl.float16)))

    x = torch.ones(1 << 16, device="cuda", dtype=torch.float16)
    for side in 16, 32:
        kernel = multiply[(1,)](x, side)
        print("kernel", kernel.metadata.shared, kernel.asm["cubin"][1:4] == b"ELF")
"""

GRAPHS = """
    import library
    from torch._dynamo.utils import counters
    small, x = torch.ones(8, device="cuda"), torch.ones(4096, 1024, device="cuda")
    weight = torch.ones(1024, device="cuda", requires_grad=True)
    model = torch.compile(lambda x: (x * weight).sin())
    result = model(x)
    print("tuning", torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated())
    result.sum().backward()
    print("hits", counters["aot_autograd"]["autograd_cache_hit"])
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WILLFIT_CACHE", str(tmp_path / "cache"))


def printed(result, word):
    assert result.verdict == "fits", (result.gaps, result.output)
    return [line.split()[1:] for line in result.output.splitlines() if line.startswith(word)]


def test_a_stand_in_needs_what_its_kernel_does_and_reaches_no_real_cache(check):
    (first, _), (second, is_real) = printed(check(KERNELS, gpu="A10G"), "kernel")
    assert is_real == "False" and int(second) > 0
    assert not Path("own-cache").exists()
    real = printed(check(KERNELS, gpu="A10G", allow_write=["own-cache"]), "kernel")
    assert real == [[first, "True"], [second, "True"]]
    binaries = [file.read_bytes()[1:4] for file in Path("own-cache").glob("*/*.cubin")]
    assert binaries == [b"ELF", b"ELF"]


@needs_torch("2.10")
def test_a_kept_graph_leaves_the_peak_as_it_was(check, write):
    write("", "library.py")
    first, second = check(GRAPHS), check(GRAPHS)
    assert (printed(first, "hits"), printed(second, "hits")) == ([["0"]], [["1"]])
    assert printed(first, "tuning") == printed(second, "tuning")
    assert int(printed(first, "tuning")[0][0]) >= MiB
    assert first.need_bytes == second.need_bytes
    assert first.peak.allocated_bytes == second.peak.allocated_bytes


@pytest.mark.slow
@needs_torch("2.10")
def test_no_graph_is_kept_that_could_differ(check, write, monkeypatch):
    for text in "", "CHANGED = True":
        write(text, "library.py")
        assert printed(check(GRAPHS), "hits") == [["0"]]
    monkeypatch.setenv("TORCHINDUCTOR_MAX_AUTOTUNE", "1")
    tuned = GRAPHS.replace("(x * weight)", "(x @ x[:1024] * weight)")
    first, second = check(tuned, gpu="A10G"), check(tuned, gpu="A10G")
    assert printed(second, "hits") == [["0"]]
    assert first.peak.allocated_bytes == second.peak.allocated_bytes


def test_a_compiled_method_that_tests_the_step_is_named(check, impatient):
    result = check("""
        class Model(nn.Linear):
            def forward(self, x, step):
                if step % 50000 == 33333:
                    x = x.repeat(1 << 24, 1)
                return super().forward(x).sum()
        model = torch.compile(Model(8, 8).cuda(), backend="eager")
        optimizer, x = torch.optim.SGD(model.parameters()), torch.ones(8, 8, device="cuda")
        for step in range(10**6):
            model(x, step).backward()
            optimizer.step()
    """)
    assert (kinds(result.gaps), result.gaps[0].where) == (["unreached-branch"], "job.py:4")


def test_a_number_that_compiled_code_takes_for_a_constant_is_named(check, impatient):
    result = check("""
        class Model(nn.Linear):
            def forward(self, x):
                if self.schedule.stage == 40:
                    x = x.repeat(1 << 24, 1)
                return super().forward(x)[:, : self.out_features].sum()
        net = Model(8, 8).cuda()
        net.schedule = schedule = nn.Identity()
        model = torch.compile(net, backend="eager")
        optimizer, x = torch.optim.SGD(model.parameters()), torch.ones(8, 8, device="cuda")
        for step in range(10**6):
            schedule.stage = step // 10**4
            model(x).backward()
            optimizer.step()
    """)
    assert (kinds(result.gaps), result.gaps[0].where) == (["unreached-branch"], "job.py:4")
